"""Programs import `register_tree` from here too. It is defined in `dezero.trees`."""

from dezero.trees import register_tree

__all__ = ["register_tree"]
