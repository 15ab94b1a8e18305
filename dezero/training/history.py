"""The record of a run."""

import csv
import io
import json
from pathlib import Path
from typing import Any

from dezero import optional
from dezero.distributed import rank
from dezero.utils.figures import add_fonts, save_figure
from dezero.utils.storage import PathLike, atomic_write

VALIDATION = "val_"
"""What the name of a figure starts with when it was measured on the validation data."""


class History(dict[str, list[float]]):
    """Lists with one entry per epoch: "epoch", "loss", each metric, and "val_loss" and so on.

    Under MPI, only rank 0 writes files.

    Attributes:
        best_epoch: With early stopping, the epoch whose weights the model was left with.
        stopped_early: Whether early stopping ended the run.
    """

    best_epoch: int | None = None
    stopped_early = False

    def add(self, row: dict[str, float]) -> None:
        """Append one epoch's figures."""
        for name, value in row.items():
            self.setdefault(name, []).append(value)

    def save(self, path: PathLike) -> None:
        """Write a `.csv` file with a row per epoch, or a `.json` file with a list per name."""
        suffix = Path(path).suffix.lower()
        if suffix not in (".csv", ".json"):
            raise ValueError(f"History.save: the name must end in .csv or .json, unlike {path}")
        text = io.StringIO()
        if suffix == ".json":
            json.dump(self, text, ensure_ascii=False)
        else:
            csv.writer(text).writerows([list(self), *zip(*self.values(), strict=True)])
        if rank() == 0:
            with atomic_write(path) as file:
                file.write(text.getvalue().encode())

    def plot(self, path: PathLike | None = None) -> Any:
        """A matplotlib Figure with a panel for the loss and for each metric, saved at `path`."""
        names = [name for name in self if name != "epoch" and not name.startswith(VALIDATION)]
        if not names:
            raise ValueError("History.plot: no epoch has been run")
        make = optional.require("matplotlib.figure", "images").Figure
        figure = make(figsize=(4.5 * len(names), 3.5), layout="constrained")
        for name, axes in zip(names, figure.subplots(1, len(names), squeeze=False)[0], strict=True):
            for key, label in ((name, "training"), (VALIDATION + name, "validation")):
                if key in self:
                    axes.plot(self["epoch"], self[key], ".-", label=label)
            if self.best_epoch is not None:
                axes.axvline(self.best_epoch, color="gray", linestyle=":", label="best")
            axes.set_xlabel("epoch")
            axes.set_title(name, parse_math=False)
            axes.xaxis.get_major_locator().set_params(integer=True)
            axes.legend()
        if path is not None and rank() == 0:
            save_figure(figure, path)
        else:
            add_fonts(figure)
        return figure
