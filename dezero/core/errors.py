"""Makes the errors of a `forward` say which operation failed, and why."""

from collections.abc import Sequence

import numpy as np

from dezero import cuda, dtypes
from dezero.cuda import Array


def check_real(name: str, *xs: Array) -> None:
    """Raise if one of `xs`, which are arrays or numbers, is complex."""
    for x in xs:
        if type(x) is complex or dtypes.is_complex(getattr(x, "dtype", bool)):
            raise TypeError(
                f"{name}: is not defined for complex numbers. Apply it to z.real, z.imag or abs(z)"
            )


def explain(error: Exception, name: str, xs: Sequence[Array]) -> None:
    """Put the operation's `name` into `error`. If the cause lies in the inputs `xs`, raise that."""
    if any(x is None for x in xs):
        raise ValueError(f"{name}: an input is a Variable that has no data yet") from error
    if len({cuda.get_array_module(x).__name__ for x in xs if hasattr(x, "shape")}) > 1:
        raise TypeError(
            f"{name}: some inputs are on the GPU and some on the CPU. Move them together "
            "with to_gpu() or to_cpu(), or dezero.cuda.as_cupy for a plain array"
        ) from error
    if isinstance(error, np.exceptions.AxisError) and error.axis is not None:
        raise np.exceptions.AxisError(error.axis, error.ndim or 0, name) from None
    is_named = str(error).replace("_", "").lower().startswith(name.lower())
    if len(error.args) == 1 and not is_named:
        error.args = (f"{name}: {error.args[0]}",)
