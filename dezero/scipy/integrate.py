"""`scipy.integrate`: ordinary differential equations. `flows.py` has their derivatives."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.integrate

from dezero import dtypes
from dezero.autodiff.arguments import agree
from dezero.autodiff.border import inside_transform
from dezero.core.config import current, using_state
from dezero.core.variable import Variable, as_input, constant, raw
from dezero.passthrough import pass_through
from dezero.scipy.callbacks import Plain, Reader, as_argument, as_result, on_arrays, released, solve
from dezero.scipy.flows import Equation, Flow
from dezero.scipy.roots import with_derivatives
from dezero.scipy.snapshots import Snapshot
from dezero.scipy.stepping import Control

pass_through(globals(), scipy.integrate)

ODEINT_TOLERANCE = 1.49012e-8
MAX_TOLERANCE = 1e-6
"""Derivatives are solved at least so closely."""
RESTARTS = 8


class RightSide:
    """The user's f(t, y). It takes notes while SciPy solves, from which an `Equation` is made."""

    def __init__(self, f: Callable[[Any, Any], Any]) -> None:
        self.f, self.reader = f, Reader()
        self.times: list[float] = []
        self.samples: list[tuple[float, Any, Any]] = []

    def __call__(self, t: float, y: Any) -> Any:
        known, start = len(self.reader.sources), y.copy()
        slope = self.f(t, y)
        self.times.append(t)
        is_first_of_its_kind = len(self.reader.sources) > known
        if (is_first_of_its_kind or len(self.times).bit_count() == 1) and y.size == len(y):
            self.samples.append((t, start.reshape(-1), raw(as_result(slope)).reshape(-1).copy()))
        return slope

    def equation(
        self, rtol: Any, atol: Any, max_step: float, explicit: bool, column: bool
    ) -> Equation:
        """The equation as it is now. With `column`, f takes y as (N, 1)."""
        snapshot, modes = Snapshot(self.f), {"train": current().train, "custom": current().custom}
        # A view of an array that has been written to gets a new Node at each reading.
        views = [x._node for x in snapshot.variables if x._node.number > self.reader.first_number]
        sources, samples = [*dict.fromkeys([*self.reader.sources, *views])], self.samples

        def f(t: Any, y: Variable) -> Any:
            with inside_transform(**modes):
                state = as_argument(as_result(y[:, None] if column else y))
                slope = as_result(snapshot.function(as_argument(t), state)).reshape(-1)
            return np.broadcast_to(slope, y.shape).astype(y.dtype, copy=False)

        def check() -> None:
            with using_state(enable_backprop=True), (reader := Reader()).reading():
                slopes = [f(t, constant(y)) for t, y, _ in samples]
            first = [np.broadcast_to(slope, y.shape) for _, y, slope in samples]
            if not (reader.sources.keys() <= set(sources) and agree(slopes, first)):
                raise RuntimeError(
                    "the right side of an ODE gave another result when its derivative called it "
                    "again. It must draw no random numbers, and read no object that has changed "
                    "since: pass such values in args"
                )

        times = np.unique(np.array(self.times, np.float32)).astype(float)  # none within rounding
        restarts = times[:: max(len(times) // RESTARTS, 16)][1:].tolist()
        rtol, atol = (min(np.min(raw(x)), MAX_TOLERANCE) for x in (rtol, atol))
        return Equation(f, sources, check, Control(rtol, atol, max_step, explicit, restarts))


def _keeping_signature(original: Callable[..., Any]) -> Callable[..., Any]:
    """The decorated function gets a dict of the arguments that were given."""
    signature = inspect.signature(original)

    def decorate(ours: Callable[[dict[str, Any]], Any]) -> Callable[..., Any]:
        @functools.wraps(original, ("__name__", "__qualname__", "__doc__"), ())
        def function(*args: Any, **kwargs: Any) -> Any:
            given = signature.bind(*args, **kwargs).arguments
            return ours({**given.pop("options", {}), **given})

        return function

    return decorate


def _vector(x: Any, dtype: Any = np.float64) -> Any:
    return as_input(x).reshape(-1).astype(dtype)


@_keeping_signature(scipy.integrate.odeint)
def odeint(given: dict[str, Any]) -> Any:
    func, args, y0, t = given.pop("func"), given.pop("args", ()), given["y0"], given["t"]
    if not isinstance(args, tuple):
        raise TypeError(f"odeint: args must be a tuple, such as (k,), not {type(args).__name__}")
    time_first = given.get("tfirst", False)
    f = RightSide(lambda t, y: func(t, y, *args) if time_first else func(y, t, *args))

    def run(plain: Plain) -> Any:
        options = {name: plain(on_arrays(x, args, plain)) for name, x in given.items()}
        slope = on_arrays(f if time_first else lambda y, t: f(t, y), (), plain)
        return scipy.integrate.odeint(slope, **options)

    result = solve("integrate.odeint", f.reader, (given, args), run)
    if not f.reader.sources:  # which include y0 and t
        return result
    rtol, atol = (
        ODEINT_TOLERANCE if given.get(key) is None else given[key] for key in ("rtol", "atol")
    )
    equation = f.equation(rtol, atol, given.get("hmax") or np.inf, explicit=False, column=False)
    values, *report = result if given.get("full_output") else [result]
    ys = released(Flow(equation, values).at(_vector(y0), _vector(t)), (y0, args))
    return (ys, *report) if report else ys


@_keeping_signature(scipy.integrate.solve_ivp)
def solve_ivp(given: dict[str, Any]) -> Any:
    fun, args, events = given.pop("fun"), given.pop("args", None), given.pop("events", None)
    args = () if args is None else tuple(args)
    events = [events] if callable(events) else events
    f = RightSide(lambda t, y: fun(t, y, *args))

    def run(plain: Plain) -> Any:
        options = {name: plain(x) for name, x in given.items()}
        if callable(given.get("jac")):
            options["jac"] = on_arrays(given["jac"], args, plain)
        watched = None if events is None else [on_arrays(e, args, plain) for e in events]
        return scipy.integrate.solve_ivp(on_arrays(f, (), plain), events=watched, **options)

    result = solve("integrate.solve_ivp", f.reader, (given, args), run)
    if isinstance(result.sol, list):
        raise TypeError("vmap: solve_ivp cannot give dense_output for a batch. Pass t_eval")
    if not f.reader.sources:
        return result
    t_eval = given.get("t_eval")
    (t0, t1), y0 = _vector(given["t_span"]), as_input(given["y0"])
    y0 = _vector(y0, complex if dtypes.is_complex(y0.dtype) else float)
    method = getattr(given.get("method"), "__name__", given.get("method", "RK45"))
    equation = f.equation(
        given.get("rtol", 1e-3),
        given.get("atol", 1e-6),
        given.get("max_step", np.inf),
        explicit=method in ("RK23", "RK45", "DOP853"),
        column=given.get("vectorized", False),
    )

    def flow(t: Any, values: Any) -> Any:
        """The `values` (T, N) at the times t, with their derivatives."""
        values = np.concatenate([raw(y0)[None], np.reshape(values, (-1, y0.size))])
        ys = Flow(equation, values).at(y0, np.concatenate([t0[None], _vector(t)]))
        return released(ys[1:], (given["y0"], args))

    def event_time(event: Any, t: Any, y: Any) -> Any:
        return with_derivatives(lambda t: event(t, as_argument(flow(t, y)[0]), *args), t)

    end = t1 if np.all(result.status == 0) else None
    for i, event in enumerate(events or ()):
        if len(ts := result.t_events[i]):
            times: Any = [
                event_time(event, *pair) for pair in zip(ts, result.y_events[i], strict=True)
            ]
            if t_eval is None and result.status == 1 and ts[-1] == result.t[-1]:
                end = times[-1]
            result.t_events[i] = released(_vector(times), args)
            result.y_events[i] = flow(times, result.y_events[i])
    if t_eval is not None:
        times = _vector(t_eval)[: len(result.t)]
    else:  # the steps between the two ends are the solver's choice, and count as constants
        last = result.t[1:][-1:] if end is None else _vector(end)
        times = np.concatenate([t0[None], result.t[1:-1], last])
    result.y = flow(times, np.transpose(result.y)).T
    result.t = released(times, args) if times._carries_derivative() else result.t
    if (dense := result.sol) is not None:
        result.sol = lambda t: flow(t, dense(raw(as_input(t))).T).T.reshape(-1, *np.shape(t))
    return result
