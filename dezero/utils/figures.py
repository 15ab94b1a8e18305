"""Saves matplotlib figures: atomically, and with fonts for the scripts of their text."""

import warnings
from typing import Any

from dezero.optional import require
from dezero.utils.storage import PathLike, atomic_write, user_path


def save_figure(figure: Any, path: PathLike) -> None:
    """Like `figure.savefig(path)`, but a save that fails leaves the earlier file whole."""
    path = user_path(path)
    if not path.suffix:
        path = path.with_suffix("." + figure.canvas.get_default_filetype())
    add_fonts(figure)
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower())


def add_fonts(figure: Any) -> None:
    """Give each text installed fonts for the letters that its own lack, such as Japanese ones."""
    fonts = require("matplotlib.font_manager", "images")
    for text in figure.findobj(require("matplotlib.text", "images").Text):
        if text.get_text().isascii():
            continue
        missing = {letter for letter in text.get_text() if not letter.isspace()}
        missing -= _letters_in(fonts, fonts.findfont(text.get_fontproperties()), missing)
        families = list(text.get_fontfamily())
        for font in sorted(fonts.fontManager.ttflist, key=lambda font: font.name):
            if not missing:
                break
            if font.name.replace(" ", "").lstrip(".").startswith("LastResort"):
                continue  # it has a box for every letter
            if found := _letters_in(fonts, font.fname, missing):
                families.append(font.name)
                missing -= found
        text.set_fontfamily(list(dict.fromkeys(families)))
        if missing:
            warnings.warn(
                f"no font that matplotlib knows can draw {text.get_text()!r}. Install one, such as "
                "Noto Sans CJK for Japanese, then delete the folder matplotlib.get_cachedir()",
                stacklevel=3,
            )


def _letters_in(fonts: Any, path: str, letters: set[str]) -> set[str]:
    try:
        font = fonts.get_font(path)
    except (OSError, RuntimeError):  # matplotlib's list outlives the fonts that are removed
        return set()
    return {letter for letter in letters if font.get_char_index(ord(letter))}
