"""The derivatives of a root, by the implicit function theorem.

If f(x, p) = 0 for all p, then dx = -J⁻¹ (∂f/∂p) dp, where J is ∂f/∂x. The parameters p are
whatever Variables f reads.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from dezero.autodiff.border import inside_transform
from dezero.autodiff.forward import Pushing
from dezero.autodiff.jacobians import jacobian
from dezero.autodiff.partial import PartialPass
from dezero.core.backward import BackwardPass
from dezero.core.node import Node, next_number
from dezero.core.variable import Variable, as_input, raw
from dezero.cuda import Array
from dezero.ir.batched import reopened
from dezero.scipy.callbacks import Reader, along, as_argument, as_result


class Root(Pushing):
    """A known root of `f`, as a function of the Nodes that `f` reads."""

    def __init__(self, f: Callable[[Any], Any], value: Array) -> None:
        self.f, self.value = f, value

    def run(self, sources: Iterable[Node]) -> Variable:
        """The root. `f` is recorded at the root itself, so all higher derivatives follow."""
        x = self(*map(Variable.new_handle, sources))
        if x.creator is not None:
            self.first_number = next_number()
            self.residual, self.jacobian = self._residual(x), self._jacobian(x)
        return x

    def forward(self, *sources: Array) -> Array:
        return self.value

    def _residual(self, x: Variable) -> Variable:
        with inside_transform():
            return as_result(self.f(as_argument(as_result(x)))).reshape(-1)

    def _jacobian(self, x: Variable) -> Variable:
        return as_input(jacobian(self._residual)(x)).reshape(-1, x.size)

    def pull(self, backward: BackwardPass, needs: Any, gys: Any, xs: Any, ys: Any) -> Any:
        targets = [x for x, need in zip(self.sources, needs, strict=True) if need]
        inner = PartialPass(
            [self.residual._node], targets, backward.create_graph, self.first_number
        )
        with reopened([self.value]):
            J = self.jacobian if backward.create_graph else raw(self.jacobian)
            found = inner.gradients([_solve(J.T, -gys[0].reshape(-1))])
        return [found.get(x) for x in self.sources]

    def push(self, tangents: Sequence[Any], xs: Any, ys: Any, create_graph: bool) -> Any:
        x = Variable.new_handle(ys[0])
        _, change = along(lambda: self._residual(x), zip(xs, tangents, strict=True))
        return [_solve(self._jacobian(x), -change).reshape(x.shape)]

    def release(self) -> None:
        super().release()
        del self.residual, self.jacobian


def _solve(J: Any, b: Any) -> Any:
    if J.shape[0] != J.shape[1]:
        raise ValueError("a root has a derivative only with as many equations as unknowns")
    try:
        return np.linalg.solve(J, b)
    except np.linalg.LinAlgError:
        raise np.linalg.LinAlgError(
            "this root has no derivative: its Jacobian is singular"
        ) from None


def with_derivatives(f: Callable[[Any], Any], value: Any) -> Any:
    """A root of `f` as a Variable; or as it is, if `f` reads nothing that has a derivative."""
    reader = Reader()
    with reader.reading(), inside_transform():
        as_result(f(as_argument(as_input(value))))
    return Root(f, raw(as_input(value))).run(reader.sources) if reader.sources else value
