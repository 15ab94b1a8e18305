"""Transforms: functions that take a function and give its derivative, or a batched version."""

from dezero.autodiff.boundary import stop_gradient
from dezero.autodiff.dual import Dual
from dezero.autodiff.forward import jvp
from dezero.autodiff.reverse import grad, value_and_grad, vjp
