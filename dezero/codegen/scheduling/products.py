"""A CPU's products take over loops before and after them, to save passes over memory."""

from collections import defaultdict
from dataclasses import replace

from dezero.codegen.scheduling.memory import Buffer, View
from dezero.codegen.scheduling.steps import Loop, Product, Schedule, Step
from dezero.dtypes import is_half
from dezero.kernels.dispatch import LARGE

SHORT_EPILOGUE = 2  # statements. On a small array, more would only make more kernels to compile.


def read_half_precision(schedule: Schedule) -> Schedule:
    """Products widen half precision as they read it. This comes before the loops are fused."""
    sources: dict[Buffer, Buffer] = {}
    for step in schedule.steps:
        if isinstance(step, Loop) and step.statements[0].name == "astype":
            _, (x,), y, _ = step.statements[0]
            if is_half(x.dtype) and x._replace(buffer=y.buffer) == y:
                sources[y.buffer] = x.buffer

    def narrow(x: View) -> View:
        return x._replace(buffer=sources.get(x.buffer, x.buffer))

    steps = [
        replace(step, a=narrow(step.a), b=narrow(step.b)) if isinstance(step, Product) else step
        for step in schedule.steps
    ]
    return replace(schedule, steps=steps)


def add_epilogues(schedule: Schedule) -> Schedule:
    """A product moves to the first step that reads it, if that is a loop which it can take over.

    Such a loop adds a bias or a residual, applies an activation, or updates a weight.
    """
    steps, readers = schedule.steps, defaultdict(list)
    for i, step in enumerate(steps):
        for x in step.reads:
            readers[x.buffer].append(i)
    placed = dict(enumerate(steps))
    for i, product in reversed(list(enumerate(steps))):
        if not isinstance(product, Product) or not readers[product.c.buffer]:
            continue
        c, at = product.c, readers[product.c.buffer][0]
        loop = _as_epilogue(placed.get(at), c)
        if loop and _can_wait(product, steps[i + 1 : at + 1]):
            stored = c.buffer.external or readers[c.buffer][-1] > at
            unstored = loop.unstored if stored else loop.unstored | {c.buffer}
            statements = product.epilogue.statements + loop.statements
            placed[at] = replace(
                product, epilogue=Loop(c.shape, statements, loop.commits, unstored)
            )
            del placed[i]
    return replace(schedule, steps=list(placed.values()))


def _as_epilogue(step: Step | None, c: View) -> Loop | None:
    """The step in the shape of `c`, if it works element by element along the rows of `c`."""
    if not isinstance(step, Loop) or step.size != c.size or any(s.reduce for s in step.statements):
        return None
    if step.size < LARGE and len(step.statements) > SHORT_EPILOGUE:
        return None
    loop = step.reshape(c.shape)
    if not loop or any(x != c for x in loop.reads if x.buffer is c.buffer):
        return None
    return loop if all(x.strides[-1] in (0, 1) for x in (*loop.reads, *loop.writes)) else None


def _can_wait(product: Product, others: list[Step]) -> bool:
    """Whether the product's operands outlast these steps, and take no more memory meanwhile."""
    operands = {x.buffer for x in product.factors}
    if any(x.buffer in operands for step in others for x in step.writes):
        return False
    held = sum(x.nbytes for x in operands if not x.external)
    return held <= product.c.buffer.nbytes or all(isinstance(step, Loop) for step in others)
