"""Solves the equations for derivatives. All examples of a `vmap` go into one vector for SciPy."""

import bisect
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import scipy.integrate
import scipy.sparse

from dezero import dtypes
from dezero.codegen import backend
from dezero.core.variable import raw
from dezero.cuda import Array
from dezero.ir import trace_program
from dezero.ir.batched import Batched, concrete, levels

CALLS_BEFORE_TRACING = 20


class Control(NamedTuple):
    """How to solve.

    Attributes:
        explicit: The user chose a method for equations that are not stiff.
        restarts: Times at which the user's solver worked hard. To start anew there keeps the
            other solvers from stepping over a pulse.
    """

    rtol: float
    atol: float
    max_step: float
    explicit: bool
    restarts: Sequence[float]


class Packing:
    """Between arrays like these `parts` and one real vector, with a row for each example."""

    def __init__(self, parts: Sequence[Array], others: Iterable[Array]) -> None:
        self.parts, found = parts, {level for x in (*parts, *others) for level in levels(x)}
        self.levels = sorted(found, key=lambda level: level.priority)
        self.sizes = [level.size for level in self.levels]
        self.rows = math.prod(self.sizes)
        widths = [x.size * (1 + dtypes.is_complex(x.dtype)) for x in parts]
        self.ends = [0, *itertools.accumulate(widths)]
        zeros: Array = np.zeros(self.sizes)
        self.zero = functools.reduce(Batched, self.levels, zeros)

    def pack(self, parts: Sequence[Array | None]) -> Array:
        """The vector. None stands for zeros."""
        columns = []
        for x, like in zip(parts, self.parts, strict=True):
            x = (np.zeros(like.shape) if x is None else x) + self.zero
            x = concrete(x).reshape(self.rows, like.size)
            columns += [x.real, x.imag] if dtypes.is_complex(like.dtype) else [x.real]
        return np.concatenate(columns, 1).reshape(-1)

    def part(self, vector: Array, i: int) -> Array:
        """One of the arrays in a vector."""
        like, x = self.parts[i], vector.reshape(self.rows, -1)[:, self.ends[i] : self.ends[i + 1]]
        x = (
            x[:, : like.size] + 1j * x[:, like.size :]
            if dtypes.is_complex(like.dtype)
            else x.copy()
        )
        return functools.reduce(Batched, self.levels, x.reshape((*self.sizes, *like.shape)))


def magnitude(xs: Sequence[Any]) -> Array:
    """The largest magnitude in some arrays or Variables, as a constant; 1 if all are zeros."""
    largest = functools.reduce(np.maximum, [abs(raw(x)).max() for x in xs if x.size])
    return np.where(largest == 0, 1, largest)


class Slope:
    """`f(t, *vectors)`, which a solver calls thousands of times. It is compiled if it can be."""

    def __init__(self, f: Callable[..., Array]) -> None:
        self.f, self.calls = f, 0
        self.compiled: Any = None

    def __call__(self, t: float, *vectors: Array) -> Array:
        if self.compiled:
            return self.compiled(np.array(t), *map(np.ascontiguousarray, vectors))[0]
        self.calls += 1
        result = self.f(t, *vectors)
        if self.calls == CALLS_BEFORE_TRACING:
            with suppress(Exception):  # it needs values, as for `if t < 1`, and stays as it is
                inputs = np.array(t), *map(np.ascontiguousarray, vectors)
                program = trace_program(
                    lambda t, *xs: self.f(t.as_result(), *xs), *inputs, keep=backend.keep
                )
                run = backend.build(program)
                if np.allclose(run(*inputs)[0], result, 1e-6, 1e-9 * abs(result).max()):
                    self.compiled = run
        return result


def _solve(f: Any, start: float, end: float, y0: Array, **options: Any) -> Any:
    solution = scipy.integrate.solve_ivp(f, (start, end), y0, **options)
    if not solution.success:
        raise RuntimeError(
            f"the derivative of an ODE failed at t = {solution.t[-1]}: {solution.message}"
        )
    return solution


class Trajectory:
    """The solution of y' = f(t, y) from `times[0]` to the farthest of `times`.

    Attributes:
        stiff: The solver has found that it needs an implicit method.
    """

    def __init__(
        self, f: Callable[..., Array], y0: Array, times: Array, control: Control, others: Any
    ) -> None:
        if levels(times):
            raise TypeError("vmap: to differentiate an ODE, all examples must share its times")
        self.start, self.end = times[0], times[np.argmax(abs(times - times[0]))]
        self.sign = 1 if self.end >= self.start else -1
        if (self.sign * (times - self.start) < 0).any():
            raise ValueError("to differentiate an ODE, all times must lie on one side of the first")
        self.control, self.stiff = control, False
        self.packing = packing = Packing([y0], others)
        self.first = y = packing.pack([y0])
        self.pieces: list[Any] = []
        options: dict[str, Any] = {"method": "RK45" if control.explicit else "LSODA"}
        options.update(rtol=control.rtol, atol=control.atol, max_step=control.max_step)
        if packing.rows > 1 and not control.explicit:  # no example depends on another
            options["lband"] = options["uband"] = packing.ends[-1] - 1
        slope = Slope(lambda t, y: packing.pack([f(t, packing.part(y, 0))]))
        for now, later in itertools.pairwise(self.stops([self.start, self.end])):
            piece = _solve(slope, now, later, y, dense_output=True, **options)
            y, self.stiff = piece.y[:, -1], self.stiff or piece.njev > 0
            self.pieces.append((self.sign * later, piece.sol))

    def stops(self, times: Iterable[float]) -> list[float]:
        """These times and the restarts, each once, in the order of the solution."""
        low, high = sorted((self.start, self.end))
        margin = 1e-9 * max(abs(low), abs(high))  # LSODA refuses a span within rounding
        inside = [t for t in self.control.restarts if low + margin < t < high - margin]
        return sorted(map(float, {*times, *inside}), reverse=bool(self.sign < 0))

    def __call__(self, t: float) -> Array:
        """The packed solution at any time."""
        if t == self.start:
            return self.first
        i = bisect.bisect_left(self.pieces, self.sign * t, key=lambda piece: piece[0])
        return self.pieces[min(i, len(self.pieces) - 1)][1](t)

    def at(self, times: Array) -> Array:
        """The values (T, N)."""
        return np.stack([self.packing.part(self(t), 0) for t in times])


def solve_adjoint(
    slopes: Callable[..., Sequence[Any]],
    trajectory: Trajectory,
    times: Array,
    jumps: Array,
    integrals: Sequence[Array],
) -> list[Array]:
    """The adjoint and some integrals, taken back to the start from zeros at the end.

    `slopes(t, y, adjoint)` gives the slopes of them all, and is linear in the adjoint. At each of
    the `times` (T,) the adjoint jumps by a row of `jumps` (T, N).
    """
    control, states = trajectory.control, trajectory.packing
    adjoint = np.zeros(states.parts[0].shape, states.parts[0].dtype)
    packing = Packing([adjoint, *integrals], [states.zero, jumps])
    packed = Slope(lambda t, y, z: packing.pack(slopes(t, states.part(y, 0), packing.part(z, 0))))

    def slope(t: float, z: Array) -> Array:
        return packed(t, trajectory(t), z)

    def jacobian(t: float, z: Array) -> Any:
        """One block for each example, in which only the adjoint's columns are not zero."""
        units = np.eye(packing.ends[1], width := packing.ends[-1])
        values = np.stack([slope(t, np.tile(unit, packing.rows)) for unit in units])
        columns, rows = values.nonzero()
        places = rows, rows - rows % width + columns
        return scipy.sparse.csc_array((values[columns, rows], places), (len(z), len(z)))

    options: Any = {"method": "Radau", "jac": jacobian} if trajectory.stiff else {"method": "RK45"}
    options.update(rtol=control.rtol, atol=control.rtol / 100, max_step=control.max_step)
    stops, zeros = trajectory.stops(times)[::-1], [None] * len(integrals)
    for now, before in zip(stops, [*stops[1:], None], strict=True):
        adjoint = adjoint + jumps[times == now].sum(0)
        scale = magnitude([adjoint])  # a NaN or an infinity comes back through it
        with np.errstate(invalid="ignore"):
            z = np.nan_to_num(packing.pack([adjoint / scale, *zeros]))
        if before is not None and z.any():
            z = _solve(slope, now, before, z, **options).y[:, -1]
        adjoint = packing.part(z, 0) * scale
        integrals = [x + packing.part(z, i) * scale for i, x in enumerate(integrals, 1)]
    return [adjoint, *integrals]
