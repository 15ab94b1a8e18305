"""A moving average of a model's weights."""

from collections.abc import Iterator
from contextlib import contextmanager

from dezero.dtypes import widened
from dezero.kernels import updates
from dezero.optimizers.checks import check_hyperparameters, refuses_parameters
from dezero.optimizers.optimizer import Optimizer


class MovingAverage(Optimizer):
    """Keeps average = decay * average + (1 - decay) * p for each Parameter that is trained.

    Call `update` after the optimizer's. The first one copies the weights. It is set up, compiled
    and saved as an optimizer is, but `update` leaves the model alone.

    >>> import numpy as np
    >>> from dezero import Parameter
    >>> w = Parameter(np.array(0.0))
    >>> average = MovingAverage(0.75).setup([w])
    >>> for value in 8.0, 4.0:
    ...     w.data = np.array(value)
    ...     average.update()
    >>> with average.applied():
    ...     w.item()
    7.0

    Args:
        decay: None gives the plain mean of all the weights so far.
    """

    @refuses_parameters
    def __init__(self, decay: float | None = 0.999) -> None:
        super().__init__()
        self.decay = decay
        if decay is not None:
            check_hyperparameters(self, decay=True)

    def update(self) -> None:
        """Move each average towards its Parameter."""
        for param in self._params():
            if param._raw is not None and (param.requires_grad or param in self.state):
                state = self.state_of(param, "average")
                state["t"] = t = state.get("t", 0) + 1
                share = 1 / t if self.decay is None or t == 1 else 1 - self.decay
                updates.move_towards(state["average"], widened(param._raw), share)

    def copy_to_model(self) -> None:
        """Give the model the averaged weights for good."""
        for param in self.state:
            param.data = self.state_of(param, "average")["average"].astype(param.dtype)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Within this block the model has the averaged weights, and afterwards its own again."""
        own = [(param, param._raw) for param in self.state]
        try:
            self.copy_to_model()
            yield
        finally:
            for param, data in own:
                param.data = data
