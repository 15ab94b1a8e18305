"""Writes a model as ONNX: it is traced, and a rule turns each node of the trace into operators."""

from dezero.export.model import export_onnx
