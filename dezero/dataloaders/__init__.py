"""Loaders, which cut a dataset into batches."""

from dezero.dataloaders.loader import Batch, DataLoader, SeqDataLoader
from dezero.dataloaders.samplers import WeightedSampler
from dezero.dataloaders.stacking import PadCollate, collate
