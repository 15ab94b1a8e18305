"""The contracts of the backward pass."""

import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dezero
import dezero.functions as F
from dezero import Function, Parameter, Variable


def var(value, dtype=np.float64):
    return Variable(np.array(value, dtype))


def test_a_diamond_is_walked_in_topological_order():
    x = var(2)
    a = x**2
    (a**2 + a**2).backward()
    assert x.grad.data == 64


def test_broadcasting_is_undone():
    x0, x1 = Variable(np.array([1, 2, 3])), Variable(np.array([10]))
    (x0 + x1).backward()
    assert repr(x1.grad) == "variable([3])"


def test_gradients_accumulate_until_cleared():
    x = var(3)
    y = x * x
    y.backward()
    y.backward()
    assert x.grad.data == 12
    x.cleargrad()
    y.backward()
    assert x.grad.data == 6


def test_a_retained_gradient_does_not_leak_into_a_later_pass():
    x = var(3)
    a = x * 2
    (a * 5).backward(retain_grad=True)
    assert a.grad.data == 5
    x.cleargrad()
    (a * 7).backward()
    assert x.grad.data == 14 and a.grad is None
    x.cleargrad()
    (a * 5).backward(retain_grad=True)
    a.backward()
    assert x.grad.data == 12


def test_an_assigned_gradient_is_the_seed():
    x = var([1, 2])
    y = x * x
    y.grad = Variable(np.array([10.0, 100.0]))
    y.backward()
    assert x.grad.data.tolist() == [20, 400]
    y.grad = np.ones(3)
    with pytest.raises(ValueError, match=r"seed has shape \(3,\)"):
        y.backward()


@pytest.mark.parametrize("create_graph", [False, True])
def test_gradients_share_memory_with_nothing(create_graph):
    a, b, c = var([1, 2]), var([3, 4]), var([[5, 6]])
    middle = a + b + c.reshape(2)
    middle.sum().backward(retain_grad=True, create_graph=create_graph)
    grads = [v.grad.data for v in (a, b, c, middle)]
    for i, g in enumerate(grads):
        assert g.flags.writeable and not any(np.shares_memory(g, h) for h in grads[:i])


def test_a_gradient_has_the_dtype_of_its_leaf():
    narrow, wide = var([1], np.float32), var([2])
    (narrow * wide * 2.5).backward()
    assert (narrow.grad.dtype, wide.grad.dtype) == (np.float32, np.float64)


def test_integers_get_exact_gradients():
    x = Variable(np.array([200], np.uint8))
    (-F.log(x)).backward()
    assert_allclose(x.grad.data, [-1 / 200], rtol=1e-3)


def test_constants_get_no_gradient():
    x, frozen = var(2), Variable(np.array(3.0), requires_grad=False)
    y = x * frozen * np.array(4.0)
    y.backward()
    assert frozen.grad is None and y.creator.inputs[1].grad is None and x.grad.data == 12
    with pytest.warns(UserWarning, match="constant"):
        (frozen * 2).backward()


def test_retain_graph_false_frees_the_graph():
    x = var(1)
    middle = F.exp(x)
    y, watch = middle * 2, weakref.ref(middle)
    del middle
    y.backward(retain_graph=False)
    assert watch() is None
    with pytest.raises(RuntimeError, match="retain_graph=False"):
        y.backward()


def test_a_graph_is_freed_without_the_cycle_collector():
    gc.disable()
    try:
        middle = F.tanh(var([1, 2]))
        y, watch = (middle * middle).sum(), weakref.ref(middle)
        y.backward()
        del middle, y
        assert watch() is None
    finally:
        gc.enable()


def test_derivatives_of_any_order():
    x = var(0.7)
    y = F.sin(x)
    for order in range(1, 7):
        x.cleargrad()
        y.backward(create_graph=True)
        y = x.grad
        assert_allclose(y.data, np.sin(0.7 + order * np.pi / 2))


def test_a_chain_of_a_million_operations():
    x = y = var(0)
    for _ in range(1_000_000):
        y = -y
    y.backward()
    assert x.grad.data == 1
    watch = weakref.ref(x)
    del x, y
    assert watch() is None


def test_a_graph_100000_wide():
    x = var(1)
    np.stack([x * 2.0 for _ in range(100_000)]).sum().backward()
    assert x.grad.data == 200_000


def assign(p):
    p.data = p.data + 1


def subtract_in_place(p):
    p.data -= 1


def update(p):
    model = dezero.Model()
    model.p, p.grad = p, np.ones_like(p.data)
    dezero.optimizers.SGD().setup(model).update()
    p.cleargrad()


@pytest.mark.parametrize("overwrite", [assign, subtract_in_place, update])
def test_only_a_backward_that_needs_an_overwritten_value_raises(overwrite):
    p = Parameter(np.array([2.0, 3.0]), name="p")
    needs, does_not = p * p, p * 5
    overwrite(p)
    with pytest.raises(RuntimeError, match="needs p as it was"):
        needs.backward()
    assert p.grad is None
    does_not.backward()
    assert p.grad.data.tolist() == [5, 5]


def test_overwriting_is_seen_through_a_view():
    p, x = Parameter(np.ones((2, 2))), var([[1, 2]])
    y = x @ p.T
    p.data -= 1
    with pytest.raises(RuntimeError, match="was changed"):
        y.backward()


class SinCos(Function):
    def forward(self, x):
        return np.sin(x), np.cos(x)

    def backward(self, gs, gc):
        s, c = (y() for y in self.outputs)
        return gs * c - gc * s


def test_several_outputs_of_which_one_is_dropped():
    x = var(0.3)
    s = SinCos()(x)[0]
    s.backward(create_graph=True)
    slope = x.grad
    x.cleargrad()
    slope.backward()
    assert_allclose([slope.data, x.grad.data], [np.cos(0.3), -np.sin(0.3)])


def test_several_outputs_used_at_different_depths():
    x = var(0.3)
    s, c = SinCos()(x)
    (F.exp(F.exp(s)) + c).backward()
    s, c = np.sin(0.3), np.cos(0.3)
    assert_allclose(x.grad.data, np.exp(np.exp(s)) * np.exp(s) * c - s)


def test_a_function_object_may_be_called_again():
    f, x = F.Sin(), var(0.5)
    f(f(x)).backward()
    assert_allclose(x.grad.data, np.cos(np.sin(0.5)) * np.cos(0.5))


def test_unchain_backward_truncates():
    x = var(2)
    h = x * 3
    (h * h).unchain_backward()
    (h * 2).backward()
    assert x.grad is None and h.grad.data == 2


def test_the_graph_reads_as_in_the_book_after_its_variables_are_dropped():
    first = F.sin(Parameter(np.array(0.5), name="p"))
    first.name = "s"
    y = first * 2
    del first
    y.backward(retain_grad=True)
    s, two = y.creator.inputs
    (p,) = s.creator.inputs
    assert (s.name, s.generation, s.grad.data, two.data.shape) == ("s", 1, 2, ())
    assert y.creator.inputs[0] is s and s.creator.outputs[0]() is s
    assert type(p) is Parameter and p.name == "p" and y.creator.generation == 1
    assert_allclose(p.grad.data, 2 * np.cos(0.5))


def test_a_subclass_may_record_its_own_call_as_the_book_does():
    class Double(Function):
        def __call__(self, x):
            y = Variable(2 * x.data)
            self.generation = x.generation
            y.set_creator(self)
            self.inputs, self.outputs = [x], [weakref.ref(y)]
            return y

        def backward(self, gy):
            return 2 * gy

    x = var(1)
    Double()(x * 3).backward()
    assert x.grad.data == 6


@pytest.mark.parametrize("create_graph", [False, True])
def test_none_is_an_input_without_data(create_graph):
    class Shift(Function):
        def forward(self, x, b):
            return x if b is None else x + b

        def backward(self, gy):
            return gy, None if self.inputs[1].data is None else gy

    x = var([[1, 2]])
    F.Linear()(Shift()(x, None), np.eye(2), None).backward(create_graph=create_graph)
    assert x.grad.data.tolist() == [[1, 1]]


def test_a_gradient_that_a_backward_keeps_is_not_shared():
    class Constant(Function):
        kept = np.ones(2)

        def forward(self, x):
            return x

        def backward(self, gy):
            return self.kept

    x = var([1, 2])
    Constant()(x).backward()
    assert not np.shares_memory(x.grad.data, Constant.kept)


def test_a_scalar_result_is_an_array_that_can_be_changed():
    y = var(2) * 3
    y.data += 1
    assert type(y.data) is np.ndarray and y.data is y.data and y.data == 7


def test_minus_equals_on_a_parameter_warns():
    p = Parameter(np.array(1.0))
    (p * p).backward()
    with pytest.warns(UserWarning, match="p.data -="):
        p -= 0.1 * p.grad
