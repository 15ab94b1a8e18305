"""A ready-made training loop, and checkpoints for it and for loops written by hand."""

from dezero.training.checkpoints import load_checkpoint, save_checkpoint
from dezero.training.history import History
from dezero.training.inference import evaluate, predict
from dezero.training.loop import fit
