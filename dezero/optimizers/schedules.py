"""Schedules: functions from the number of updates so far to a factor of the learning rate.

They hold no state, and use NumPy calls in place of `if`, so that a compiled step can take the
count as an input. `Optimizer.set_schedule` attaches one.
"""

from typing import Any

import numpy as np

from dezero.optimizers.checks import check_hyperparameters
from dezero.optimizers.optimizer import Schedule


class WarmUp:
    """Rises in a line to 1 over `steps` updates. Then stays, or follows `then` from its start.

    >>> [float(WarmUp(4, then=StepDecay(1, 0.5))(step)) for step in range(7)]
    [0.25, 0.5, 0.75, 1.0, 1.0, 0.5, 0.25]
    """

    def __init__(self, steps: int, then: Schedule | None = None) -> None:
        self.steps, self.then = steps, then
        check_hyperparameters(self, steps=False)
        if then is not None and not callable(then):
            raise TypeError(f"WarmUp: then must be a schedule, not {then!r}")

    def __call__(self, step: Any) -> Any:
        ramp = np.minimum((step + 1) / np.maximum(self.steps, 1), 1.0)
        return ramp if self.then is None else ramp * self.then(np.maximum(step - self.steps, 0))


class CosineDecay:
    """Falls from 1 to `final` along half a cosine over `steps` updates, and stays there.

    >>> [round(float(CosineDecay(4)(step)), 3) for step in range(6)]
    [1.0, 0.854, 0.5, 0.146, 0.0, 0.0]
    """

    def __init__(self, steps: int, final: float = 0.0) -> None:
        self.steps, self.final = _positive("CosineDecay: steps", steps), final
        check_hyperparameters(self, final=False)

    def __call__(self, step: Any) -> Any:
        wave = (1 + np.cos(np.pi * np.minimum(step / self.steps, 1.0))) / 2
        return self.final + (1 - self.final) * wave


class StepDecay:
    """Starts at 1, and is multiplied by `factor` after each `every` updates.

    >>> [StepDecay(2, 0.5)(step) for step in range(5)]
    [1.0, 1.0, 0.5, 0.5, 0.25]
    """

    def __init__(self, every: int, factor: float = 0.1) -> None:
        self.every, self.factor = _positive("StepDecay: every", every), factor
        check_hyperparameters(self, factor=False)

    def __call__(self, step: Any) -> Any:
        return self.factor ** (step // self.every)


def _positive(what: str, steps: int) -> int:
    if hasattr(steps, "set_schedule"):
        raise TypeError(f"{what} cannot be an optimizer: call optimizer.set_schedule(schedule)")
    if not steps > 0:
        raise ValueError(f"{what} must be a positive number of updates, not {steps}")
    return steps
