"""Activations and their derivatives, each in one launch."""

from typing import Any

import cupy

from dezero.kernels import activation, error_function, smooth_relu
from dezero.kernels.dispatch import Kernel, tunes
from dezero.kernels.gpu.launch import floats

HELPERS = f"""
template <class T> __device__ T sigmoid(T x) {{ return 1 / (1 + exp(-x)); }}
template <class T> __device__ T normal_cdf(T x) {{
    return erfc(x * T(-{smooth_relu.ROOT_HALF})) / 2;
}}
template <class T> __device__ T floored(T x) {{
    return x < T(-{smooth_relu.SATURATED}) ? T(-{smooth_relu.SATURATED}) : x;
}}
template <class T> __device__ T clipped(T x) {{ return -floored(-floored(x)); }}
"""

formulas: dict[Kernel, Any] = {}


def _tune(kernel: Kernel, arrays: str, formula: str, numbers: str = "") -> None:
    """`formula` computes `result` from the kernel's arguments: first `arrays`, then `numbers`."""
    count = len(arrays.split())
    parameters = ", ".join(f"T {name}" for name in f"{arrays} {numbers}".split())
    name = f"dezero_{kernel.__name__}"  # CUDA has an erf of its own
    run = cupy.ElementwiseKernel(parameters, "T result", formula, name, preamble=HELPERS)
    formulas[kernel] = run

    @tunes(kernel, "gpu")
    def tuned(*args: Any) -> Any:
        if not floats(*args[:count]):
            return NotImplemented
        return run(*args[:count], *map(float, args[count:]))


_tune(activation.sigmoid, "x", "result = sigmoid(x)")
_tune(activation.softplus, "x", "result = (x < 0 ? 0 : x) + log1p(exp(-fabs(x)))")
_tune(activation.relu, "x", "result = x < 0 ? 0 : x")
_tune(activation.relu_backward, "gy y", "result = y <= 0 ? 0 : gy")
_tune(activation.times_quadratic, "g y", "result = g * (a + y * (c ? c * y + b : b))", "a b c")
_tune(error_function.erf, "x", "result = erf(x)")
_tune(error_function.erfc, "x", "result = erfc(x)")
_tune(smooth_relu.gelu, "x", "result = floored(x) * normal_cdf(x)")
_tune(
    smooth_relu.gelu_backward,
    "gy x",
    f"""T z = clipped(x), density = T({error_function.SLOPE * smooth_relu.ROOT_HALF / 2});
    result = gy * (normal_cdf(z) + z * density * exp(-z * z / 2))""",
)
_tune(
    smooth_relu.swish,
    "x",
    "T z = clipped(x); result = floored(x) * sigmoid(z * (a + b * z * z))",
    "a b",
)
_tune(
    smooth_relu.swish_backward,
    "gy x",
    """T z = clipped(x), cubic = b * z * z, u = z * (a + cubic);
    result = gy * sigmoid(u) * (1 + sigmoid(-u) * z * (a + 3 * cubic))""",
    "a b",
)
