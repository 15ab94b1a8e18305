"""Layers that normalise their input, then apply a learned scale `gamma` and shift `beta`.

Without a size, the parameters are created at the first call. Without a dtype they are float32 if
the size is given, and otherwise take the floating type of the first input.
"""

import warnings
from typing import Any, ClassVar

import numpy as np

import dezero.functions as F
from dezero import cuda
from dezero.core.config import Config
from dezero.core.variable import Parameter, Variable, as_input
from dezero.dtypes import float_dtype
from dezero.kernels.reduction import Shape, as_shape
from dezero.layers.initializers import check_size
from dezero.layers.layer import Layer


class _Normalization(Layer):
    """Holds Parameters of one shape, each filled with a constant."""

    _fills: ClassVar[dict[str, int]] = {"gamma": 1, "beta": 0}
    _axis = -1  # of the input, along which the parameters lie
    gamma: Parameter
    beta: Parameter

    def __init__(self, size: Any, eps: float, dtype: Any) -> None:
        self.eps, self.dtype = eps, dtype
        for name in self._fills:
            setattr(self, name, Parameter(None, name=name))
        if size is not None:
            for length in size if isinstance(size, tuple | list) else (size,):
                check_size(type(self).__name__, size=length)
            self._initialize(as_shape(size), np.float32, np)

    def _initialize(self, shape: Shape, dtype: Any, xp: Any) -> None:
        dtype = dtype if self.dtype is None else self.dtype
        for name, fill in self._fills.items():
            if (param := getattr(self, name))._raw is None:
                param.data = xp.full(shape, fill, dtype)

    def lazy_shape(self, name: str) -> tuple[int | None, ...] | None:
        known = (getattr(self, other)._raw for other in self._fills)
        return next((x.shape for x in known if x is not None), (None,))

    def _prepare(self, x: Any) -> Variable:
        """`x` as a Variable, after creating the parameters that are still missing."""
        x = as_input(x)
        if any(getattr(self, name)._raw is None for name in self._fills):
            if not -x.ndim <= self._axis < x.ndim:
                expected = "(..., size)" if self._axis < 0 else "(N, channels, ...)"
                name = type(self).__name__
                raise ValueError(f"{name}: the input must have shape {expected}, not {x.shape}")
            dtype = float_dtype(x.dtype)
            self._initialize((x.shape[self._axis],), dtype, cuda.get_array_module(x))
        return x


class BatchNorm(_Normalization):
    """Normalises each channel of x (N, size, ...) over the batch: see `F.batch_norm`.

    `avg_mean` and `avg_var` hold the running statistics that test mode uses. They are saved with
    the weights, and never get a gradient.
    """

    _fills: ClassVar[dict[str, int]] = {"gamma": 1, "beta": 0, "avg_mean": 0, "avg_var": 1}
    _axis = 1
    avg_mean: Parameter
    avg_var: Parameter

    def __init__(
        self, size: int | None = None, decay: float = 0.9, eps: float = 2e-5, dtype: Any = None
    ) -> None:
        super().__init__(size, eps, dtype)
        if 0 < decay < 0.01:
            warnings.warn(
                f"BatchNorm: decay={decay} keeps almost nothing of the running statistics. The "
                "order is (size, decay, eps), and decay is 1 minus PyTorch's momentum",
                stacklevel=2,
            )
        self.decay = decay
        self.avg_mean.requires_grad = self.avg_var.requires_grad = False

    def reset_statistics(self) -> None:
        """Forget the batches seen so far."""
        for name in ("avg_mean", "avg_var"):
            if (param := getattr(self, name))._raw is not None:
                param.data = np.full_like(param._raw, self._fills[name])

    def forward(self, x: Any) -> Variable:
        x, params = self._prepare(x), (self.gamma, self.beta, self.avg_mean, self.avg_var)
        if x.size == self.gamma.size and Config.train and type(x._raw) is np.ndarray:
            warnings.warn(
                "BatchNorm: in training, a batch of one sample gives beta whatever the input. To "
                "predict, use dezero.test_mode(); to train, give the DataLoader drop_last=True",
                stacklevel=3,
            )
        return F.batch_norm(x, *params, self.decay, self.eps)


class LayerNorm(_Normalization):
    """Normalises x (..., size) over its last axis, or over the last few if `size` is a tuple."""

    def __init__(self, size: Any = None, eps: float = 1e-5, dtype: Any = None) -> None:
        super().__init__(size, eps, dtype)

    def forward(self, x: Any) -> Variable:
        return F.layer_norm(self._prepare(x), self.gamma, self.beta, self.eps)


class RMSNorm(_Normalization):
    """Divides x (..., size) by its root mean square over the axes of `LayerNorm`. No `beta`."""

    _fills: ClassVar[dict[str, int]] = {"gamma": 1}

    def __init__(self, size: Any = None, eps: float = 1e-6, dtype: Any = None) -> None:
        super().__init__(size, eps, dtype)

    def forward(self, x: Any) -> Variable:
        return F.rms_norm(self._prepare(x), self.gamma, self.eps)


class GroupNorm(_Normalization):
    """Normalises each sample of x (N, size, ...) within `groups` runs of channels."""

    _axis = 1

    def __init__(
        self, groups: int, size: int | None = None, eps: float = 1e-5, dtype: Any = None
    ) -> None:
        check_size("GroupNorm", groups=groups, size=size)
        if size is not None and size % groups:
            raise ValueError(f"GroupNorm: {size} channels do not divide into {groups} groups")
        super().__init__(size, eps, dtype)
        self.groups = groups

    def forward(self, x: Any) -> Variable:
        return F.group_norm(self._prepare(x), self.groups, self.gamma, self.beta, self.eps)
