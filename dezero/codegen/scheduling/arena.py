"""Places the temporary buffers in one block of memory, where the dead make room for the new."""

import bisect
from collections import defaultdict

from dezero.codegen.scheduling.memory import Buffer
from dezero.codegen.scheduling.steps import Schedule, Step

ALIGNMENT = 64


def last_uses(steps: list[Step]) -> dict[int, list[Buffer]]:
    """For each position, the buffers that no later step touches."""
    last = {x.buffer: i for i, step in enumerate(steps) for x in (*step.reads, *step.writes)}
    dying = defaultdict(list)
    for buffer, i in last.items():
        dying[i].append(buffer)
    return dying


def _room(buffer: Buffer) -> int:
    """An odd number of cache lines, so that arrays of one size fall on different cache sets."""
    return (-(-buffer.nbytes // ALIGNMENT) | 1) * ALIGNMENT


class Arena:
    """The plan, in bytes: the `offsets` of the buffers that are not external, and the `size`.

    The constants have a block of their own, of `constants_size`.
    """

    def __init__(self, schedule: Schedule) -> None:
        self.offsets: dict[Buffer, int] = {}
        self.size = self.constants_size = 0
        self._holes: list[tuple[int, int]] = []  # start and stop, in order, no two touching
        dying = last_uses(schedule.steps)
        for x in schedule.constants:
            self.offsets[x.buffer] = self.constants_size
            self.constants_size += x.buffer.nbytes + -x.buffer.nbytes % ALIGNMENT
        for i, step in enumerate(schedule.steps):
            for x in step.writes:
                if not x.buffer.external and x.buffer not in self.offsets:
                    self._take(x.buffer)
            for buffer in dying[i]:
                if not (buffer.external or buffer.constant):
                    self._free(self.offsets[buffer], self.offsets[buffer] + _room(buffer))

    def _take(self, buffer: Buffer) -> None:
        """The tightest hole that fits, or else the end."""
        room, holes = _room(buffer), self._holes
        fits = [(stop - start, i) for i, (start, stop) in enumerate(holes) if stop - start >= room]
        if fits:
            start, stop = holes.pop(min(fits)[1])
            if start + room < stop:
                self._free(start + room, stop)
        else:
            start = holes.pop()[0] if holes and holes[-1][1] == self.size else self.size
            self.size = start + room
        self.offsets[buffer] = start

    def _free(self, start: int, stop: int) -> None:
        holes = self._holes
        i = bisect.bisect(holes, (start, stop))
        if i < len(holes) and holes[i][0] == stop:
            stop = holes.pop(i)[1]
        if i and holes[i - 1][1] == start:
            start = holes.pop(i := i - 1)[0]
        holes.insert(i, (start, stop))
