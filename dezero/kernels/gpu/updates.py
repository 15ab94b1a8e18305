"""Optimizer updates. One launch serves many Parameters, which it finds in a table of addresses."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from dezero import cuda
from dezero.cuda import Array
from dezero.kernels import updates
from dezero.kernels.dispatch import Kernel, tunes
from dezero.kernels.gpu.launch import THREADS, Cuda, dense, floats, struct

_TENSORS = 64  # in one table, as a kernel's arguments may take 4 kB
_CHUNK = 8 * THREADS  # elements for each block

_TABLE = f"""
struct Tensor {{ Long first_block, size; T *p, *g, *state[2]; }};
struct Table {{ Tensor tensors[{_TENSORS}]; }};
"""


def _update(name: str, state: str, settings: str, formula: str) -> tuple[Cuda, int]:
    """A kernel that applies `formula` to each p, g and `state`; and how many arrays that is."""
    states, numbers = list(enumerate(state.split())), settings.split()
    body = f"""
    int t = 0;
    while (t + 1 < count && table.tensors[t + 1].first_block <= blockIdx.x) t++;
    Tensor x = table.tensors[t];
    Long start = (blockIdx.x - x.first_block) * {_CHUNK}, stop = min(start + {_CHUNK}, x.size);
    for (Long i = start + threadIdx.x; i < stop; i += {THREADS}) {{
        T p = x.p[i], g = x.g[i]{"".join(f", {v} = x.state[{j}][i]" for j, v in states)};
        {formula};
        x.p[i] = p{"".join(f", x.state[{j}][i] = {v}" for j, v in states)};
    }}
    """
    parameters = "const Table table, Long count" + "".join(f", double {v}" for v in numbers)
    return Cuda(name, parameters, body, _TABLE), 2 + len(states)


_ADAM = """
    m = T(beta1) * m + T(1 - beta1) * g;
    v = T(beta2) * v + T(1 - beta2) * g * g;
    p -= T(lr) * m / (sqrt(v) + T(eps))
"""

FORMULAS = {
    updates.sgd: _update("sgd", "", "lr", "p -= T(lr) * g"),
    updates.momentum: _update("momentum", "v", "lr keep", "v = T(keep) * v - T(lr) * g; p += v"),
    updates.rmsprop: _update(
        "rmsprop",
        "v",
        "lr keep take eps",
        "v = T(keep) * v + T(take) * g * g; p -= T(lr) * g / (sqrt(v) + T(eps))",
    ),
    updates.adadelta: _update(
        "adadelta",
        "v u",
        "lr rho eps",
        """
        v = T(rho) * v + T(1 - rho) * g * g;
        T dx = sqrt((u + T(eps)) / (v + T(eps))) * g;
        u = T(rho) * u + T(1 - rho) * dx * dx;
        p -= T(lr) * dx
        """,
    ),
    updates.adam: _update("adam", "m v", "lr beta1 beta2 eps", _ADAM),
    updates.adamw: _update("adamw", "m v", "shrink lr beta1 beta2 eps", "p *= T(shrink);" + _ADAM),
}


def _suits(arrays: Sequence[Array], settings: Sequence[Any]) -> bool:
    """Whether the arrays lie alike in memory. The gradient can be copied so that it does."""
    p = arrays[0]
    return (
        floats(*arrays)
        and all(x.shape == p.shape and (x.flags.c_contiguous or x is arrays[1]) for x in arrays)
        and all(isinstance(setting, int | float) for setting in settings)
    )


def _launch(update: Kernel, settings: Sequence[float], tensors: list[list[Array]]) -> None:
    table, blocks = np.zeros((_TENSORS, 6), np.int64), 0
    for i, arrays in enumerate(tensors):
        size = arrays[0].size
        table[i, : 2 + len(arrays)] = blocks, size, *[x.data.ptr for x in arrays]
        blocks += -(-size // _CHUNK)
    arguments = struct(table), len(tensors), *map(float, settings)
    FORMULAS[update][0].launch(tensors[0][0].dtype, (blocks,), THREADS, *arguments)


def _one(update: Kernel, *args: Any) -> Any:
    count = FORMULAS[update][1]
    if not _suits(args[:count], args[count:]):
        return NotImplemented
    return _launch(update, args[count:], [[args[0], dense(args[1]), *args[2:count]]])


for _kernel in FORMULAS:
    tunes(_kernel, "gpu")(functools.partial(_one, _kernel))


@tunes(updates.run_all, "gpu")
def run_all(like: Array, calls: list[tuple[Any, ...]]) -> Any:
    if len({p.data.mem.ptr for _, p, *_ in calls if cuda.is_cupy(p)}) < len(calls):
        return NotImplemented  # Some are on the host, or share memory and so must take turns.
    groups = defaultdict(list)
    for update, *args in calls:
        count = FORMULAS[update][1]
        if _suits(args[:count], args[count:]):
            args[1] = dense(args[1])
            groups[update, args[0].dtype, *args[count:]].append(args[:count])
        else:
            update(*args)
    for (update, _, *settings), tensors in groups.items():
        for start in range(0, len(tensors), _TENSORS):
            _launch(update, settings, tensors[start : start + _TENSORS])
    return None
