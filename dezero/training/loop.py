"""`fit`: the usual training loop, with validation, early stopping and checkpoints."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import dezero.functions as F
from dezero import cuda
from dezero.dataloaders import DataLoader
from dezero.distributed import DataParallel, rank, size, synchronize, total
from dezero.distributed.weights import on_gpu
from dezero.layers import Layer
from dezero.layers.state import ForwardState
from dezero.optimizers import Adam, MovingAverage, Optimizer
from dezero.training.batches import Stream, as_loader, batches, sharded
from dezero.training.changes import Settings
from dezero.training.checkpoints import load_checkpoint, restore, save_checkpoint
from dezero.training.history import VALIDATION, History
from dezero.training.inference import BATCH_SIZE, Metrics, Score, evaluate, means, named_metrics
from dezero.training.inputs import Example
from dezero.training.step import NotFinite, Step
from dezero.utils.storage import MAX_BYTES, PathLike, user_path


def fit(
    model: Layer,
    data: Any,
    loss: Score = F.softmax_cross_entropy,
    optimizer: Any = None,
    epochs: int = 1,
    validation: Any = None,
    *,
    batch_size: int | None = None,
    shuffle: bool = True,
    metrics: Metrics = (),
    accumulate: int = 1,
    average: MovingAverage | None = None,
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
        data: A Dataset, a DataLoader, arrays such as `(x, t)`, an iterable of batches, or a
            function that returns one. A batch's last field, or the one named "label", is `t`.
            A tuple of inputs is spread, and a dict goes by keyword.
        loss: `loss(model(x), t)` gives the mean over a batch.
        optimizer: Adam by default. It is set up on `model` unless it has been set up already.
        epochs: How many passes to make, counting those in the checkpoint.
        validation: Data, in the same forms, to evaluate on after each epoch.
        batch_size: Samples in a batch, over all ranks together; 32 by default. A DataLoader keeps
            its own.
        shuffle: Draw a new order for each epoch. A DataLoader keeps its own setting.
        metrics: Functions like `loss` to record as well, in a list or a dict.
        accumulate: Update once for so many batches, as if they were one large batch.
        average: A MovingAverage to update after each step. Validation scores its weights.
        patience: Stop after this many epochs without a better validation loss (or training
            loss, without `validation`). The model is left with the weights of its best epoch.
        min_delta: How much lower a loss must be to count as better.
        checkpoint: A file to save the run to after each epoch. If it exists, the run resumes.
        checkpoint_every: Also save after each so many batches.
        on_epoch: Called with the history after each epoch, on every rank.
        compile: Run the forward and backward passes and the update through `dezero.compile`.
        progress: Show a progress bar.

    Raises:
        FloatingPointError: If a loss, a gradient or a weight is NaN or infinite. The checkpoint
            is kept.
    """
    from tqdm import tqdm  # slow to import

    _check_counts(
        epochs=(epochs, 0),
        accumulate=(accumulate or 0, 1),
        patience=(patience, 1),
        checkpoint_every=(checkpoint_every, 1),
    )
    if checkpoint_every is not None and checkpoint is None:
        raise ValueError("fit: checkpoint_every needs a file to save to: pass checkpoint=")
    if not callable(loss):
        raise TypeError(f"fit: loss is a function, such as F.mean_squared_error, not {loss!r}")
    optimizer = _set_up(model, Adam() if optimizer is None else optimizer)
    _set_up_average(optimizer, average)
    if epochs > 1 and any(_runs_once(x) for x in (data, validation)):
        raise TypeError(
            "fit: a generator gives its batches only once. For several epochs, pass the function "
            "that makes it"
        )
    loader = sharded(as_loader("fit", data, batch_size, 32, shuffle))
    if validation is not None:
        usual = BATCH_SIZE if isinstance(loader, Stream) else loader.batch_size
        validation = as_loader("fit's validation", validation, batch_size, usual, False)
        validation = sharded(validation)
    run = _Run(model, optimizer, average, loader, loss, named_metrics(metrics), checkpoint)
    run.start(validated=validation is not None, compiled=compile)
    run.resume()
    state, steps, hidden = run.state, epochs * len(loader) or None, not progress or rank() > 0
    # Without tqdm's watching thread, a loader's workers can start by the quick way, a fork.
    progress_bar = type("ProgressBar", (tqdm,), {"monitor_interval": 0})
    with progress_bar(
        total=steps, initial=state.step, unit="batch", miniters=1, disable=hidden
    ) as bar:
        while state.epoch < epochs and not state.stalled(patience):
            bar.set_description(f"epoch {state.epoch + 1}/{epochs}", refresh=False)
            with closing(batches(loader, model)) as examples:
                run.train_epoch(examples, bar, accumulate, checkpoint_every)
            run.check_weights()
            with nullcontext() if average is None else average.applied():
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


def _runs_once(data: Any) -> bool:
    return isinstance(data, Iterator) and not hasattr(data, "__len__")


def _check_counts(**counts: tuple[Any, int]) -> None:
    for name, (count, least) in counts.items():
        unset = count is None and least > 0
        if not unset and (not isinstance(count, int | np.integer) or count < least):
            raise ValueError(f"fit: {name} must be an integer of at least {least}, not {count!r}")


def _set_up(model: Layer, optimizer: Any) -> Any:
    if not isinstance(model, Layer):
        raise TypeError(f"fit: the model must be a Layer, not {type(model).__name__}")
    if not isinstance(optimizer, Optimizer | DataParallel) or isinstance(optimizer, MovingAverage):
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


def _set_up_average(optimizer: Any, average: Any) -> None:
    if average is not None and not isinstance(average, MovingAverage):
        raise TypeError(f"fit: average must be such as MovingAverage(0.999), not {average!r}")
    if average is not None and average.target is None:
        average.setup(optimizer.target)


@dataclass
class _State:
    """What `fit` itself keeps in a checkpoint."""

    columns: list[str]
    sums: Any  # of this epoch's `weighted` batches
    history: History = field(default_factory=History)
    epoch: int = 0  # how many are finished
    step: int = 0
    best_loss: float = math.inf
    best_weights: dict[str, Any] | None = None
    best_epoch: int | None = None
    changes: dict[str, Any] = field(default_factory=dict)  # see `Settings`

    def stalled(self, patience: int | None) -> bool:
        return bool(patience and self.best_epoch and self.epoch - self.best_epoch >= patience)


@dataclass
class _Run:
    model: Layer
    optimizer: Any
    average: MovingAverage | None
    loader: DataLoader
    loss: Score
    metrics: dict[str, Score]
    path: PathLike | None
    state: _State = field(init=False)
    step: Step = field(init=False)
    settings: Settings = field(init=False)

    def start(self, validated: bool, compiled: bool) -> None:
        names = ["loss", *self.metrics]
        columns = names + [VALIDATION + name for name in names if validated]
        self.state = _State(columns, np.zeros((2, len(names))))
        self.step = Step(
            self.model, self.optimizer, self.loss, self.metrics, self.average, compiled
        )

    def parts(self) -> dict[str, Any]:
        """What the checkpoint holds. The optimizer may also train Parameters of the loss."""
        own, others = set(self.model.params()), Layer()
        vars(others)["held"] = held = [p for p in self.optimizer.target.params() if p not in own]
        parts = {"model": self.model, "optimizer": self.optimizer, "loader": self.loader}
        parts |= {} if self.average is None else {"average": self.average}
        return parts | ({"others": others} if held else {})

    def resume(self) -> None:
        if self.path is None:
            return
        self.path = user_path(self.path)
        self.settings = Settings(self.model, self.optimizer, self.loader, self.loss)
        if os.path.isdir(self.path):
            raise IsADirectoryError(
                f"fit: checkpoint must name a file, but {self.path} is a folder"
            )
        self.path.parent.mkdir(parents=True, exist_ok=True)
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
        self.state = state = _State(**saved | {"history": History(saved["history"])})
        if state.sums.ndim == 1:  # version 1 kept one count, in front of the sums
            state.sums = np.stack(np.broadcast_arrays(state.sums[1:], state.sums[0]))
        self.settings.replay(state.changes, on_gpu(self.model))
        restore(self.path, self.parts(), limit, for_fit=True)

    def train_epoch(
        self, examples: Iterator[Example], bar: Any, accumulate: int, save_every: int | None
    ) -> None:
        state, step, loader = self.state, self.step, self.loader
        latest, carried, number = self.latest(VALIDATION), ForwardState(self.model), 0

        def record(sums: Any) -> None:
            state.sums += sums
            state.step += step.batches

        try:
            for example in examples:
                number, before = loader.iteration, state.step
                step.add(example, carried, number)
                if step.batches == accumulate or number == len(loader):
                    step.update(number, record)
                    if save_every and state.step // save_every > before // save_every:
                        self.save()
                loss = state.sums[0, 0] / (state.sums[1, 0] or 1)
                bar.set_postfix_str(f"loss={loss:.4g} {latest}", refresh=False)
                bar.update()
            if step.batches:  # the end of an iterable that has no length
                step.update(number, record)
        except BaseException as error:
            # A checkpoint that the caller now saves must not skip the batches of this step.
            loader.iteration = max(loader.iteration - step.batches, 0)
            step.abandon()
            if isinstance(error, NotFinite):
                self.stop(str(error))
            raise

    def finish_epoch(self, validation: DataLoader | None, min_delta: float | None) -> None:
        state = self.state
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
            self.state.changes = self.settings.changed(self.state.changes)
            save_checkpoint(self.path, **self.parts(), fit=vars(self.state))

    def check_weights(self) -> None:
        """An update can overflow, and such weights must not replace a good checkpoint."""
        for name, param in self.model.named_params():
            if param._grad is not None and not np.isfinite(param.data).all():
                self.stop(f"an update made {name} NaN or infinite")

    def stop(self, reason: str) -> None:
        raise FloatingPointError(
            f"fit: stopped in epoch {self.state.epoch + 1}, as {reason}. Look for NaN or unscaled "
            "values in the data, lower the learning rate, or add the hook ClipGrad"
        ) from None
