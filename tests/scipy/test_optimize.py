import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose

import dezero.numpy
from dezero import Dual, Variable, grad, jacobian, jvp, vmap
from dezero.scipy import optimize
from tests.scipy.checks import check


def slope(f):
    return lambda x: jvp(f, (x,), (1.0,))[1]


def cube_root(a):
    return optimize.brentq(lambda x: x**3 - a, 0, a + 1)


@pytest.mark.parametrize("modes", ["rrr", "fff", "rfr", "frf"])
def test_three_orders_in_any_mix_of_modes(modes):
    f = cube_root
    for mode, exact in zip(modes, [1 / 12, -1 / 144, 10 / 27 / 256], strict=True):
        f = grad(f) if mode == "r" else slope(f)
        assert_allclose(f(8.0), exact, rtol=1e-9)


def equations(x, a, b):
    return [x[0] ** 3 + 2 * x[0] + x[1] - a[0] * b, np.sin(x[0]) - a[1] * x[1] ** 3 - x[1]]


def test_parameters_in_args_in_a_closure_and_in_both():
    def f(a, b):
        twice = 2 * b  # one parameter depends on another
        return optimize.fsolve(lambda x, a: equations(x, a, twice - b), a, args=a, xtol=1e-11)

    check(f, [1.0, 0.5], 1.2)


def test_other_finders_and_their_reports():
    check(lambda a: optimize.root(equations, [1, 1], (a, 1.2), tol=1e-13).x, [1.0, 0.5], order=1)
    check(lambda a: optimize.newton(lambda x: x * x - a, 1.0, lambda x: 2 * x), 2.0, order=1)
    check(
        lambda a: optimize.bisect(np.subtract, 0, 3, a, 1e-15, full_output=True)[1].root,
        2.0,
        order=1,
    )
    x, _, status, _ = optimize.fsolve(np.subtract, 0.0, Variable(np.array(2.0)), full_output=True)
    assert isinstance(x, Variable) and x.data == [2] and status == 1


def test_values_are_scipys_to_the_last_bit():
    a = Variable(np.array([1.0, 0.5]))
    expected = scipy.optimize.fsolve(equations, [1, 1], (a.data, 1.2))
    assert np.array_equal(optimize.fsolve(equations, [1, 1], (a, 1.2)).data, expected)
    assert type(optimize.fsolve(equations, [1, 1], (a.data, 1.2))) is np.ndarray


def test_backward_after_a_loop_has_moved_on():
    a, total = Variable(np.array([1.0, 4.0])), 0
    for k in a:
        total = total + optimize.brentq(lambda x: x * x - k, 0, 5)  # noqa: B023
    total.backward(retain_graph=False)
    assert_allclose(a.grad.data, [1 / 2, 1 / 4])


def test_vmap_inside_and_outside():
    a = np.array([[1.0, 8.0], [27.0, 64.0]])
    exact = a ** (-2 / 3) / 3
    assert_allclose(vmap(vmap(cube_root))(a), np.cbrt(a))
    assert_allclose(vmap(grad(cube_root))(a[0]), exact[0])
    assert_allclose(jacobian(vmap(cube_root))(a[0]), np.diag(exact[0]))
    assert_allclose(grad(lambda k: vmap(lambda a: cube_root(k * a))(a[0]).sum())(1.0), 1)


def test_a_minimum_as_the_root_of_a_gradient():
    def lowest(a):
        return optimize.fsolve(grad(lambda x: np.sum(np.exp(x) - a * x)), 0.0)[0]

    assert_allclose(grad(grad(lowest))(2.0), -1 / 4)


def test_equations_that_write_into_arrays():
    def fills(x, a):
        residual = dezero.numpy.empty(2)
        residual[0], residual[1] = x[0] ** 3 - a, x[1] - a * x[0]
        return residual

    check(lambda a: optimize.fsolve(fills, [1, 1], a, xtol=1e-11), 2.0)


def test_clear_errors():
    with pytest.raises(np.linalg.LinAlgError, match="this root has no derivative"):
        grad(lambda a: optimize.brentq(lambda x: x**3 - a, 0, 1))(0.0)
    with pytest.raises(TypeError, match="do not take Duals"):
        cube_root(Dual(8.0))


def test_root_scalar():
    def f(a):
        by_bracket = optimize.root_scalar(lambda x: x**3 - a, bracket=[0, 9], xtol=1e-14)
        by_newton = optimize.root_scalar(lambda x: (x**2 - a, 2 * x), x0=1, fprime=True, xtol=1e-14)
        return by_bracket.root * by_newton.root

    check(f, 2.0)
