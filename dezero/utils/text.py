"""Tables of text whose columns line up in any script."""

import unicodedata
from collections.abc import Sequence


def width(text: str) -> int:
    """How many columns of a terminal `text` takes.

    >>> width("loss"), width("損失")
    (4, 4)
    """
    return sum(map(_columns, unicodedata.normalize("NFC", text)))


def _columns(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):  # accents and joiners
        return 0
    return 2 if unicodedata.east_asian_width(character) in ("W", "F") else 1


def aligned(rows: Sequence[Sequence[str]], sides: str) -> list[str]:
    """A line for each row. `sides` has "<" for a column set to the left, and ">" to the right."""
    sizes = [max(map(width, column)) for column in zip(*rows, strict=True)]

    def padded(cell: str, size: int, side: str) -> str:
        room = " " * (size - width(cell))
        return cell + room if side == "<" else room + cell

    return ["  ".join(map(padded, row, sizes, sides)) for row in rows]
