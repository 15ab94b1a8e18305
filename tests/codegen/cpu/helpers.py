"""Runs a function as native code and as a replay, and compares the two."""

import numpy as np
from numpy.testing import assert_allclose

from dezero.codegen import backend
from dezero.codegen.passes import optimize
from dezero.ir import trace_program
from dezero.ir.replay import replay


def normal(*shape, dtype=np.float32, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), dtype)


def traced(f, *inputs):
    return trace_program(f, *inputs, keep=backend.keep)


def steps_of(f, *inputs):
    return backend.schedule(optimize(traced(f, *inputs)), {}).steps


def assert_native_matches(f, *inputs, tolerance=None):
    """Outputs and updated inputs agree in two calls running. Returns the native function."""
    program = traced(f, *inputs)
    run, reference = backend.build(program), replay(program)
    ours, theirs = ([x.copy(order="K") for x in inputs] for _ in range(2))
    for call in range(2):
        np.random.seed(call)
        results = run(*ours)
        np.random.seed(call)
        for y, wanted in zip((*results, *ours), (*reference(*theirs), *theirs), strict=True):
            assert (type(y), y.shape, y.dtype) == (np.ndarray, wanted.shape, wanted.dtype)
            close = tolerance or (100 * np.finfo(y.dtype).eps if y.dtype.kind == "f" else 0)
            assert_allclose(y, wanted, rtol=close, atol=close)
        for i, y in enumerate(results):
            assert y.flags.writeable
            assert not any(np.shares_memory(y, other) for other in (*results[:i], *ours))
    return run
