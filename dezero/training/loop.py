"""`fit`: the usual training loop, with validation, early stopping and checkpoints."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import dezero.functions as F
from dezero import compiler, cuda
from dezero.core.config import no_grad
from dezero.core.variable import Variable
from dezero.dataloaders import DataLoader
from dezero.distributed import DataParallel, rank, size, synchronize, total
from dezero.layers import Layer
from dezero.optimizers import Adam, Optimizer
from dezero.training.batches import as_loader, batches, sharded
from dezero.training.checkpoints import load_checkpoint, save_checkpoint
from dezero.training.history import VALIDATION, History
from dezero.training.inference import Metrics, Score, evaluate, means, named_metrics, weighted
from dezero.utils.storage import MAX_BYTES, PathLike


def fit(
    model: Layer,
    data: Any,
    loss: Score = F.softmax_cross_entropy,
    optimizer: Any = None,
    epochs: int = 1,
    validation: Any = None,
    *,
    batch_size: int = 32,
    shuffle: bool = True,
    metrics: Metrics = (),
    patience: int | None = None,
    min_delta: float = 0.0,
    checkpoint: PathLike | None = None,
    checkpoint_every: int | None = None,
    on_epoch: Callable[[History], Any] | None = None,
    compile: bool = False,
    progress: bool = True,
) -> History:
    """Train `model`, and return the figures of each epoch. Under `mpiexec`, all ranks share it.

    >>> from dezero.models import MLP
    >>> x = np.random.randn(200, 2)
    >>> history = fit(MLP((8, 2)), (x, x.argmax(axis=1)), epochs=3, progress=False)
    >>> history["epoch"], history["loss"][-1] < history["loss"][0]
    ([1, 2, 3], True)

    Args:
        model: The Layer to train.
        data: A Dataset, a DataLoader, or a pair of arrays `(x, t)`.
        loss: `loss(model(x), t)` gives the mean over a batch.
        optimizer: Adam by default. It is set up on `model` unless it has been set up already.
        epochs: How many passes to make, counting those in the checkpoint.
        validation: Data, in the same forms, to evaluate on after each epoch.
        batch_size: Samples in a batch, over all ranks together. A DataLoader keeps its own.
        shuffle: Draw a new order for each epoch. A DataLoader keeps its own setting.
        metrics: Functions like `loss` to record as well, in a list or a dict.
        patience: Stop after this many epochs without a better validation loss (or training
            loss, without `validation`). The model is left with the weights of its best epoch.
        min_delta: How much lower a loss must be to count as better.
        checkpoint: A file to save the run to after each epoch. If it exists, the run resumes.
        checkpoint_every: Also save after each so many batches.
        on_epoch: Called with the history after each epoch, on every rank.
        compile: Run the forward and backward passes through `dezero.compile`.
        progress: Show a progress bar.

    Raises:
        FloatingPointError: If a loss or a weight is NaN or infinite. The checkpoint is kept.
    """
    from tqdm import tqdm  # slow to import

    _check_counts(
        epochs=(epochs, 0), patience=(patience, 1), checkpoint_every=(checkpoint_every, 1)
    )
    if checkpoint_every is not None and checkpoint is None:
        raise ValueError("fit: checkpoint_every needs a file to save to: pass checkpoint=")
    if not callable(loss):
        raise TypeError(f"fit: loss is a function, such as F.mean_squared_error, not {loss!r}")
    optimizer = _set_up(model, Adam() if optimizer is None else optimizer)
    loader = sharded(as_loader("fit", data, batch_size, shuffle))
    if validation is not None:
        validation = as_loader("fit's validation", validation, loader.batch_size, False)
        validation = sharded(validation)
    run = _Run(model, optimizer, loader, loss, named_metrics(metrics), checkpoint)
    run.start(validated=validation is not None, compiled=compile)
    run.resume()
    state, steps, hidden = run.state, epochs * len(loader), not progress or rank() > 0
    with tqdm(total=steps, initial=state.step, unit="batch", disable=hidden) as bar:
        while state.epoch < epochs and not state.stalled(patience):
            bar.set_description(f"epoch {state.epoch + 1}/{epochs}", refresh=False)
            run.train_epoch(bar, checkpoint_every)
            run.finish_epoch(validation, None if patience is None else min_delta)
            bar.set_postfix_str(run.latest(), refresh=False)
            if on_epoch is not None:
                on_epoch(state.history)
            run.save()
    if patience is not None and state.best_weights is not None:
        model.load_state_dict(state.best_weights, strict=False)
        state.history.best_epoch = state.best_epoch
        state.history.stopped_early = state.epoch < epochs
    return state.history


def _check_counts(**counts: tuple[Any, int]) -> None:
    for name, (count, least) in counts.items():
        unset = count is None and least > 0
        if not unset and (not isinstance(count, int | np.integer) or count < least):
            raise ValueError(f"fit: {name} must be an integer of at least {least}, not {count!r}")


def _set_up(model: Layer, optimizer: Any) -> Any:
    if not isinstance(model, Layer):
        raise TypeError(f"fit: the model must be a Layer, not {type(model).__name__}")
    if not isinstance(optimizer, Optimizer | DataParallel):
        raise TypeError(
            f"fit: the optimizer must be an instance, such as Adam(), not {optimizer!r}"
        )
    if optimizer.target is None:
        optimizer.setup(model)
    elif optimizer.target is not model and set(model.params()).isdisjoint(
        optimizer.target.params()
    ):
        raise ValueError("fit: the optimizer is set up on another model, so this one cannot learn")
    synchronize(model)
    return DataParallel(optimizer) if size() > 1 and isinstance(optimizer, Optimizer) else optimizer


@dataclass
class _State:
    """What `fit` itself keeps in a checkpoint."""

    columns: list[str]
    sums: Any  # of this epoch's `weighted` rows
    history: History = field(default_factory=History)
    epoch: int = 0  # how many are finished
    step: int = 0
    best_loss: float = math.inf
    best_weights: dict[str, Any] | None = None
    best_epoch: int | None = None

    def stalled(self, patience: int | None) -> bool:
        return bool(patience and self.best_epoch and self.epoch - self.best_epoch >= patience)


@dataclass
class _Run:
    model: Layer
    optimizer: Any
    loader: DataLoader
    loss: Score
    metrics: dict[str, Score]
    path: PathLike | None
    state: _State = field(init=False)
    gradients: Callable[..., Any] = field(init=False)

    def start(self, validated: bool, compiled: bool) -> None:
        names = ["loss", *self.metrics]
        columns = names + [VALIDATION + name for name in names if validated]
        self.state = _State(columns, np.zeros(1 + len(names)))
        # The update stays outside, so that the loss is checked, and ranks exchange, before it.
        step = _gradient_step(self.model, self.optimizer.target, self.loss, bool(self.metrics))
        self.gradients = compiler.compile(step) if compiled else step

    def resume(self) -> None:
        if self.path is None:
            return
        folder = Path(self.path).parent
        if os.path.isdir(self.path):
            raise IsADirectoryError(
                f"fit: checkpoint must name a file, but {self.path} is a folder"
            )
        folder.mkdir(parents=True, exist_ok=True)
        if not (found := total(os.path.exists(self.path))):
            return
        if found < size():
            raise FileNotFoundError(f"fit: only some ranks can see {self.path}: share its folder")
        limit = max(MAX_BYTES, os.path.getsize(self.path))  # what fit can save, it can resume
        saved = load_checkpoint(self.path, max_bytes=limit).get("fit")
        if saved is None:
            raise ValueError(f"fit: {self.path} is from a loop of your own: use load_checkpoint")
        if saved["columns"] != (columns := self.state.columns):
            raise ValueError(f"fit: {self.path} records {saved['columns']}, this run {columns}")
        load_checkpoint(self.path, self.model, self.optimizer, self.loader, max_bytes=limit)
        self.state = _State(**saved | {"history": History(saved["history"])})

    def train_epoch(self, bar: Any, save_every: int | None) -> None:
        state, latest = self.state, self.latest(VALIDATION)
        for x, t, samples in batches(self.loader, self.model):
            state.sums += self.train_batch(x, t, samples)
            state.step += 1
            if save_every and state.step % save_every == 0:
                self.save()
            bar.set_postfix_str(f"loss={state.sums[1] / state.sums[0]:.4g} {latest}", refresh=False)
            bar.update()

    def train_batch(self, x: Any, t: Any, samples: int) -> Any:
        loss, y = self.gradients(x, t)
        scores = {"loss": loss}
        if self.metrics:
            with no_grad():
                scores |= {name: metric(y, t) for name, metric in self.metrics.items()}
        row = total(weighted(scores, samples))
        if not math.isfinite(row[1]):
            batch = self.state.step - self.state.epoch * len(self.loader) + 1
            self.stop(f"the loss of batch {batch} is {row[1]}")
        self.optimizer.update()
        return row

    def finish_epoch(self, validation: DataLoader | None, min_delta: float | None) -> None:
        state = self.state
        self.check_weights()
        synchronize(self.model)  # each rank has gathered running statistics of its own
        row = means(["loss", *self.metrics], state.sums)
        watched = row["loss"]
        if validation is not None:
            scores = evaluate(self.model, validation, self.loss, self.metrics)
            if not math.isfinite(watched := scores["loss"]):
                self.stop(f"the validation loss is {watched}")
            row |= {VALIDATION + name: score for name, score in scores.items()}
        state.epoch, state.sums = state.epoch + 1, np.zeros_like(state.sums)
        state.history.add({"epoch": state.epoch} | row)
        if min_delta is not None and watched < state.best_loss - min_delta:
            weights = self.model.state_dict().items()
            state.best_weights = {k: cuda.as_numpy(w).copy() for k, w in weights if w is not None}
            state.best_loss, state.best_epoch = watched, state.epoch

    def latest(self, prefix: str = "") -> str:
        """The last epoch's figures whose names start with `prefix`, for the progress bar."""
        history = self.state.history
        names = [name for name in history if name != "epoch" and name.startswith(prefix)]
        return " ".join(f"{name}={history[name][-1]:.4g}" for name in names)

    def save(self) -> None:
        if self.path is not None:
            self.check_weights()
            save_checkpoint(
                self.path, self.model, self.optimizer, self.loader, fit=vars(self.state)
            )

    def check_weights(self) -> None:
        """A finite loss can have a NaN gradient, which must not replace a good checkpoint."""
        for name, param in self.model.named_params():
            if param._grad is not None and not np.isfinite(param.data).all():
                self.stop(f"an update made {name} NaN or infinite")

    def stop(self, reason: str) -> None:
        raise FloatingPointError(
            f"fit: stopped in epoch {self.state.epoch + 1}, as {reason}. Look for NaN or unscaled "
            "values in the data, lower the learning rate, or add the hook ClipGrad"
        )


def _gradient_step(model: Layer, target: Any, loss: Score, keep_y: bool) -> Callable[..., Any]:
    def step(x: Any, t: Any) -> tuple[Variable, Any]:
        y = model(x)
        value = loss(y, t)
        if not isinstance(value, Variable) or not value.requires_grad:
            raise TypeError(
                "fit: the loss must be a Variable that depends on the model's Parameters. "
                "Is every layer frozen, or does the loss leave the graph through .data?"
            )
        model.cleargrads()
        if target is not model:  # it may also train a Parameter of the loss
            for param in target.params():
                param.cleargrad()
        value.backward()
        return value, y if keep_y else None

    return step
