"""Loops and branches that `compile` keeps as such: `scan`, `cond` and `while_loop`."""

from dezero.autodiff.control.flow import cond, scan, while_loop
