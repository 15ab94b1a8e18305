"""The logarithm of a sum of exponentials: a smooth maximum."""

from typing import Any

from dezero.core.dispatch import implements
from dezero.core.variable import Variable
from dezero.cuda import Array
from dezero.functions.reductions.basic import Reduction
from dezero.kernels import softmax as normalizers

__all__ = ["logsumexp"]


class LogSumExp(Reduction):
    """log(sum(exp(x))) along axes."""

    def forward(self, x: Array) -> Array:
        y = normalizers.logsumexp(x, self.axes(x))
        return y if self.keepdims else y.squeeze(self.axes(x))

    def gx(self, gy: Array, y: Array, x: Array) -> Array:
        return self.unreduce(gy, x) * normalizers.softmax(x, self.axes(x))


def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Variable:
    """log(sum(exp(x))) over `axis`, without overflow; by default, over all elements."""
    return LogSumExp(axis, keepdims)(x)


implements(normalizers.logsumexp)(lambda x, axis: logsumexp(x, axis, keepdims=True))
