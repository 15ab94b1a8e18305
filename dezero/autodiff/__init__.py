"""Transforms: functions that take a function and give its derivative, or a batched version."""

from dezero.autodiff.anomaly import detect_anomaly
from dezero.autodiff.arguments import stop_gradient
from dezero.autodiff.checkpoints import checkpoint
from dezero.autodiff.control import cond, scan, while_loop
from dezero.autodiff.custom import custom_jvp, custom_vjp
from dezero.autodiff.dual import Dual
from dezero.autodiff.forward import jvp
from dezero.autodiff.jacobians import hessian, hvp, jacobian
from dezero.autodiff.reverse import grad, value_and_grad, vjp
from dezero.autodiff.vectorize import vmap
