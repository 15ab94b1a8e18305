"""`scipy.optimize`: roots, as functions of the Variables that the equations read."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.optimize

from dezero.passthrough import pass_through
from dezero.scipy.callbacks import Plain, Reader, on_arrays, released, solve
from dezero.scipy.roots import with_derivatives

pass_through(globals(), scipy.optimize)


def _root_finder(original: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(original)

    @functools.wraps(original, ("__name__", "__qualname__", "__doc__"), ())
    def find(*positional: Any, **keywords: Any) -> Any:
        given = signature.bind(*positional, **keywords).arguments
        args = given.pop("args", ())
        args = args if isinstance(args, tuple) else (args,)
        f = next(iter(given.values()))

        def run(plain: Plain) -> Any:
            def prepared(name: str, x: Any) -> Any:
                return on_arrays(x, args, plain) if callable(x) and name != "callback" else plain(x)

            result = original(**{name: prepared(name, x) for name, x in given.items()})
            return np.float64(result) if type(result) is float else result

        def residual(x: Any) -> Any:
            gives_slopes = any(given.get(name) is True for name in ("jac", "fprime", "fprime2"))
            return f(x, *args)[0] if gives_slopes else f(x, *args)

        result = solve(f"optimize.{original.__name__}", reader := Reader(), args, run)
        if not reader.sources:
            return result
        first, *reports = result if isinstance(result, tuple) else [result]  # with full_output
        value = first.get("x", first.get("root")) if isinstance(first, dict) else first
        x = released(with_derivatives(residual, value), args)
        for report in (first, *reports):
            if isinstance(report, dict):
                report.update(dict.fromkeys(report.keys() & {"x", "root"}, x))
        return first if isinstance(first, dict) else (x, *reports) if reports else x

    return find


fsolve, root = _root_finder(scipy.optimize.fsolve), _root_finder(scipy.optimize.root)
brentq, brenth = _root_finder(scipy.optimize.brentq), _root_finder(scipy.optimize.brenth)
bisect, newton = _root_finder(scipy.optimize.bisect), _root_finder(scipy.optimize.newton)
root_scalar = _root_finder(scipy.optimize.root_scalar)
