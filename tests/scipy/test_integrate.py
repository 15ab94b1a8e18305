import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
from numpy.testing import assert_allclose

import dezero.layers as L
import dezero.numpy
from dezero import Variable, grad, hessian, jacobian, jvp, vmap
from dezero.scipy.integrate import odeint, solve_ivp
from tests.scipy.checks import check


def close(x, y):
    assert_allclose(x, y, rtol=2e-5, atol=1e-7)


def slope(f):
    return lambda x: jvp(f, (x,), (1.0,))[1]


def decay(k):
    return odeint(lambda y, t: -k * y, 1.0, [0, 0.5])[-1, 0]


@pytest.mark.parametrize("modes", ["rrr", "ff", "rf", "fr"])
def test_higher_orders_in_any_mix_of_modes(modes):
    f = decay
    for mode in modes:
        f = grad(f) if mode == "r" else slope(f)
    close(f(0.4), (-0.5) ** len(modes) * np.exp(-0.2))


def prey(y, t, a, b):
    return [a * y[0] - y[0] * y[1] + np.sin(t), y[0] * y[1] - b * y[1]]


def test_by_the_start_the_times_args_and_a_closure():
    def f(y0, t, a):
        return odeint(lambda y, t, a: prey(y, t, a, y0[0] * a), y0, t, (a,), rtol=1e-8, atol=1e-8)

    check(f, [1.0, 0.5], [0.1, 0.2, 0.4], 0.7, step=1e-3, rtol=1e-3)


def test_values_are_scipys_to_the_last_bit():
    t, a = [0, 1, 1, 2], Variable(np.array(0.7))
    expected = scipy.integrate.odeint(prey, [1, 2], t, (0.7, 1))
    ys, report = odeint(prey, [1, 2], t, (a, 1), full_output=True)
    assert np.array_equal(ys.data, expected) and "nfe" in report
    assert type(odeint(prey, [1, 2], t, (0.7, 1))) is np.ndarray


def test_at_rest_where_the_solution_needs_no_steps():
    def f(k):
        return odeint(lambda y, t: [y[1], k - 25 * y[0]], [0, 0], [0, 1])[-1, 0]

    close([grad(f)(0.0), slope(f)(0.0)], (1 - np.cos(5)) / 25)


def test_a_stiff_equation_and_gradients_of_any_size():
    A = np.array([[-1e5, 1e5], [0, -1.0]])

    def f(y0, k):
        return 1e-20 * odeint(lambda t, y: k * A @ y, y0, [0, 1], tfirst=True, rtol=1e-6)[-1, 0]

    gy0, gk = grad(f, (0, 1))(np.ones(2), 1.0)
    close(1e20 * gy0, scipy.linalg.expm(A)[0])
    close(1e20 * gk, (A @ scipy.linalg.expm(A)).sum(1)[0])


def test_a_parameter_that_is_read_only_during_a_pulse():
    def f(dose):
        return solve_ivp(lambda t, y: [dose if 1 < t < 1.2 else 0.0], (0, 2), [0.0], max_step=0.15)

    assert_allclose(grad(lambda dose: f(dose).y[0, -1])(1.0), 0.2, rtol=1e-3)


def test_a_loop_may_move_on_before_the_backward_pass():
    def f(ks):
        total, push = 0, np.zeros(1)
        for k in ks:
            push += 1
            total = total + odeint(lambda y, t: k * push, 0.0, [0, 1])[-1, 0]  # noqa: B023
        return total

    close(grad(f)(np.ones(2)), [1, 2])


def test_a_change_that_cannot_be_undone_raises():
    class Settings:
        push = 1.0

    k = Variable(np.array(1.0))
    y = odeint(lambda y, t: [k * Settings.push], 0.0, [0, 1])
    Settings.push = 2.0
    with pytest.raises(RuntimeError, match="gave another result"):
        y.backward()


def test_a_layer_as_the_right_side():
    layer = L.Linear(2, nobias=True, in_size=2, dtype=np.float64)
    odeint(lambda y, t: layer(y[None])[0], [1.0, 0.0], [0, 0.5])[-1].backward()
    W = layer.W.data
    expected = scipy.linalg.expm_frechet(W.T / 2, np.array([[0.5, 0.5], [0, 0]]))[1]
    close(layer.W.grad.data, expected)


def test_vmap_and_jacobian():
    ks, t = np.array([0.2, 0.9]), np.linspace(0, -0.5, 3)
    assert np.array_equal(vmap(decay)(ks), [decay(k) for k in ks])
    close(vmap(grad(decay))(ks), -0.5 * np.exp(-ks / 2))
    close(hessian(lambda ks: vmap(decay)(ks).sum())(ks), np.diag(np.exp(-ks / 2) / 4))
    close(grad(lambda a: vmap(lambda k: decay(a * k))(ks).sum())(1.0), -0.5 * ks @ np.exp(-ks / 2))

    def path(k):
        return solve_ivp(lambda t, y: -k * y, (0, -0.5), [1.0], t_eval=t).y[0]

    close(jacobian(path)(0.9), -t * np.exp(-0.9 * t))
    close(vmap(jacobian(path))(ks), -t * np.exp(-np.outer(ks, t)))


@pytest.mark.parametrize("options", [{}, {"method": "BDF", "vectorized": True, "jac": [[-1.0]]}])
def test_solve_ivp_by_its_span_and_between_its_steps(options):
    def f(span, k):
        found = solve_ivp(
            lambda t, y, k: -k * y, span, [1.0], dense_output=True, args=[k], **options
        )
        return np.stack([found.y[0, -1], found.sol(0.5)[0], found.t[-1]])

    by_span, by_k = jacobian(f, (0, 1))(np.array([0.0, 1.0]), 1.0)
    assert_allclose(by_span, [[np.exp(-1), -np.exp(-1)], [np.exp(-0.5), 0], [0, 1]], atol=2e-3)
    close(by_k, [-np.exp(-1), -0.5 * np.exp(-0.5), 0])


def test_the_time_of_an_event_has_derivatives():
    def landing(height):
        def ground(t, y):
            return y[0]

        ground.terminal = True
        found = solve_ivp(lambda t, y: [y[1], -2.0], (0, 9), [height, 0], events=ground)
        return np.stack([found.t_events[0][0], found.y[1, -1], found.y_events[0][0, 0]])

    close([jacobian(landing)(4.0), slope(landing)(4.0)], [[1 / 4, -1 / 2, 0]] * 2)
    close(grad(grad(lambda height: landing(height)[0]))(4.0), -1 / 32)


def test_right_sides_that_write_into_arrays():
    def fills(y, t, k):
        dy = dezero.numpy.zeros(2)
        dy[0] = y[1]
        dy[1] -= k[0] * y[0]
        return dy

    def f(k):
        stiffness = dezero.numpy.zeros(4)
        stiffness[1] = k * k
        ys = odeint(fills, dezero.numpy.array([1.0, 0.0]), [0, 1], (stiffness[1:2],))
        stiffness[1], last = 0, ys[-1]
        ys *= 2
        return last[0]

    close([grad(f)(2.0), slope(f)(2.0)], -2 * np.sin(2))


def test_complex_states():
    def f(y0, w):
        return solve_ivp(lambda t, y: 1j * w * y, (0, 0.2), y0, rtol=1e-8, atol=1e-8).y[:, -1]

    check(f, [1 + 0.5j], 1 + 0.2j, step=1e-4, rtol=1e-3)
