"""The convention for complex gradients, in each of the ways to get one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dezero
import dezero.functions as F
from dezero import Dual, Function, Variable, grad, hessian, hvp, jacobian, jvp, vjp
from dezero.autodiff import jacobians
from dezero.utils import gradient_check, numerical_grad
from tests.cases.case import normal
from tests.compiler.twins import check
from tests.helpers import close

Z, C = normal(3) + 1j * normal(3, seed=1), normal(3, seed=2) + 1j * normal(3, seed=3)


def loss(z, sin=np.sin):
    return (abs(sin(z) * z.conj() + 2j) ** 2).sum() + z.imag[0] * z.real[1]


def test_the_convention_is_pytorchs():
    torch = pytest.importorskip("torch")
    t, c = torch.tensor(Z, requires_grad=True), torch.tensor(C)
    (expected,) = torch.autograd.grad(loss(t, torch.sin), t, create_graph=True)
    close(grad(loss)(Z), expected.detach().numpy())
    close(hvp(loss, Z, C), torch.autograd.grad(expected, t, c)[0].numpy())
    close(vjp(np.sin, Z)[1](C)[0], torch.autograd.grad(t.sin(), t, c)[0].numpy())


@pytest.mark.parametrize("create_graph", [False, True])
def test_backward_adds_up_gradients_and_takes_a_seed(create_graph):
    z = Variable(Z)
    for times in (1, 2):
        (abs(z) ** 2).sum().backward(create_graph=create_graph)
        close(z.grad, 2 * times * Z)
    z.cleargrad()
    inner = 2 * z
    y = 1j * inner
    y.grad = C
    y.backward(retain_grad=True, create_graph=create_graph)
    close(inner.grad, -1j * C)
    close(z.grad, -2j * C)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int64])
def test_a_real_input_gets_a_real_gradient_and_python_numbers_are_weak(dtype):
    x = Variable(np.array([1, 2], dtype))
    y = np.exp(x * 1j)
    assert y.dtype == (x.data * 1j).dtype
    y.imag.sum().backward()
    assert x.grad.dtype == (np.float64 if dtype is np.int64 else dtype)
    assert_allclose(x.grad.data, np.cos([1, 2]), rtol=1e-3)
    assert np.hstack([x, 1j]).dtype == np.result_type(dtype, 1j)


def test_astype_goes_both_ways():
    close(grad(lambda x: (x.astype(complex) * 3j).imag)(1.0), 3.0)
    with pytest.warns(np.exceptions.ComplexWarning):
        close(grad(lambda z: (z * 1j).astype(float))(1 + 1j), -1j)
    assert grad(lambda z: abs(z.astype(np.complex64)))(1j).dtype == np.complex128
    assert complex(Variable(np.array(1 + 2j))) == 1 + 2j


class Sine(Function):
    def forward(self, z):
        return np.sin(z)

    def backward(self, gy):
        return gy * np.cos(self.inputs[0].data)


@pytest.mark.parametrize(
    "sin",
    [
        lambda z: Sine()(z),
        dezero.custom_vjp(lambda z: (np.sin(z), lambda g: (g * np.cos(z),))),
        dezero.custom_jvp(lambda z: (np.sin(z), lambda dz: dz * np.cos(z))),
        dezero.checkpoint(np.sin),
    ],
)
def test_a_rule_for_real_numbers_holds_for_a_holomorphic_function(sin):
    close(grad(loss)(Z, sin), grad(loss)(Z))
    close(jvp(sin, (Z,), (C,))[1], C * np.cos(Z))
    close(hvp(lambda z: loss(z, sin), Z, C), hvp(loss, Z, C))
    assert gradient_check(sin, Z)


def test_a_pullback_may_return_a_complex_gradient_for_a_real_argument():
    phasor = dezero.custom_vjp(lambda x: (np.exp(1j * x), lambda g: (g * 1j * np.exp(1j * x),)))
    close(grad(lambda x: phasor(x).imag)(0.3), np.cos(0.3))
    close(jvp(phasor, (0.3,), (1.0,))[1], 1j * np.exp(0.3j))


def test_finite_differences_move_both_parts(capsys):
    close(numerical_grad(loss, Z), grad(loss)(Z), rtol=1e-5)
    conjugate = dezero.custom_vjp(lambda z: (z.conj(), lambda g: (g,)))
    assert not gradient_check(conjugate, Z.astype(np.complex64))
    assert "differ" in capsys.readouterr().out


def test_duals():
    close((Dual(2j) ** 3).dx, -12)
    close(abs(Dual(3 + 4j, 1j)).dx, 0.8)
    close(np.exp(1j * Dual(0.0)).dx, 1j)


@pytest.mark.parametrize("elements", [1, 1 << 22], ids=["by columns", "by rows"])
def test_jacobians_with_one_complex_side(monkeypatch, elements):
    monkeypatch.setattr(jacobians, "_ELEMENTS", elements)
    k = np.arange(5.0)
    close(jacobian(lambda x: np.exp(1j * k * x))(0.3), 1j * k * np.exp(0.3j * k))
    close(jacobian(lambda z: k * abs(z) ** 2)(1 + 2j), k * (2 + 4j))
    close(jacobian(lambda h: np.sin(Z + h))(np.zeros(3)), np.diag(np.cos(Z)))
    close(hessian(lambda x: np.exp(1j * x))(0.3), -np.exp(0.3j))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: grad(np.sin)(1j), "real number"),
        (lambda: Variable(Z).sum().backward(), "real result"),
        (lambda: numerical_grad(np.sin, Z), "real result"),
        (lambda: jacobian(np.sin)(Z), "no single derivative"),
        (lambda: hessian(loss)(Z), "hvp"),
        (lambda: jvp(np.sin, (1.0,), (1j,)), "complex128 where float64 belongs"),
        (lambda: grad(complex)(1j), "would drop"),
        (lambda: grad(lambda x: np.array([x * 1j, x]).imag.sum())(1.0), "dezero.numpy"),
        (lambda: F.relu(Z), "ReLU: is not defined for complex"),
    ],
)
def test_what_has_no_meaning_is_refused(call, message):
    with pytest.raises(TypeError, match=message):
        call()


def test_compiled_code_mixes_real_and_complex_steps():
    def program(wrap):
        def spectrum(x, z):
            y = np.fft.rfft2(np.tanh(x) * 2).ravel()[:3] * z
            return loss(y / 20) + np.full_like(z, 2 + 1j).imag.sum() * x.sum() + np.angle(z).sum()

        @wrap
        def step(x, z):
            gx, gz = grad(spectrum, (0, 1))(x, z)
            z.real -= 1e-4 * gz.real
            z.imag[1:] = z.real[1:]
            return gx, gz.imag, z.real

        z = Z.copy()
        for i in range(4):
            yield step(normal(4, 4, seed=i), z), z

    check(program)


def test_a_graph_takes_a_complex_seed():
    graph = dezero.Graph(lambda z, unused: np.sin(z), *[dezero.Spec((3,), complex)] * 2)
    graph.forward(Z, Z)
    close(np.stack(graph.backward(C)), [vjp(np.sin, Z)[1](C)[0], np.zeros(3)])
