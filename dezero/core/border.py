"""The border of the graph: how a plain array comes in, and how a Variable's values go out."""

from typing import Any

import numpy as np

from dezero.cuda import Array


class Border:
    """The rules for an ordinary program. `grad` and the other transforms have stricter ones."""

    def constant(self, array: Array, function: Any = None) -> Array:
        """What the graph keeps of a plain array that goes into `function`."""
        return array

    def new_array(self, x: Any) -> Any:
        """The new constant Variable `x`, as code gets it that has asked for an array."""
        return x

    def to_array(self, x: Any, dtype: Any, copy: bool | None) -> Array:
        """`np.asarray(x)`. NumPy calls it behind the program's back, so it must lose nothing."""
        if x._carries_derivative():
            raise dropped_derivative("conversion to a NumPy array")
        return np.asarray(x.values(), dtype=dtype, copy=copy)

    def to_float(self, x: Any) -> float:
        """`float(x)`."""
        return float(x.values().item())

    def item(self, x: Any) -> Any:
        """`x.item()`."""
        return x.values().item()

    def tolist(self, x: Any) -> Any:
        """`x.tolist()`."""
        return x.values().tolist()


class DroppedDerivative(TypeError):
    """A value would have left the graph, and a gradient would silently have been wrong."""


def dropped_derivative(how: str) -> DroppedDerivative:
    """The error for a conversion of a Variable."""
    return DroppedDerivative(
        f"{how} would drop this Variable's derivative. To build arrays from Variables, or to "
        "write Variables into them, use `import dezero.numpy as np`, or else np.stack. Write A @ x "
        "for A.dot(x), np.dot(frame, x) for frame @ x in pandas and np.sin for math.sin, or take "
        ".data to leave the graph on purpose"
    )


def unfollowed_write(how: str = "an assignment") -> DroppedDerivative:
    """The error for a write of a Variable into a plain array."""
    return DroppedDerivative(
        f"{how} puts a value with a derivative into a plain array, which cannot hold that. Use "
        "`import dezero.numpy as np`, and make the array inside the function that is "
        "differentiated: with np.zeros, say, or with np.array(a) in place of a.copy()"
    )
