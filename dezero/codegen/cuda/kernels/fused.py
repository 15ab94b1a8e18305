"""The kernels that are generated from their references, with sizes that come at run time."""

from collections.abc import Callable
from typing import Any

from dezero import cuda
from dezero.codegen.calls import from_reference
from dezero.codegen.cuda.executable import build_eager
from dezero.codegen.cuda.launch import together
from dezero.cuda import Array
from dezero.kernels import attention, convolution, dispatch, updates
from dezero.kernels.dispatch import Kernel, tunes


def generate(kernel: Kernel) -> Callable[..., Any]:
    return from_reference(kernel, build_eager)


dispatch.generators["gpu"] = generate

# On a CPU these two are part of larger kernels.
for _kernel in (attention.masked_softmax, convolution.sum_channels):
    tunes(_kernel, "gpu")(generate(_kernel))


@tunes(updates.run_all, "gpu")
def run_all(like: Array, calls: list[tuple[Any, ...]]) -> Any:
    """One launch updates many Parameters."""
    if len({p.data.mem.ptr for _, p, *_ in calls if cuda.is_cupy(p)}) < len(calls):
        return NotImplemented  # Some are on the host, or share memory and so must take turns.
    with together():
        return updates.run_all.reference(like, calls)
