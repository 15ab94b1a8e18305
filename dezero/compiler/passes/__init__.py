"""Rewrites of a Program that keep its results, to rounding, and the order of its effects."""

from dezero.compiler.passes.products import merge_products, thin_products
from dezero.compiler.passes.simplify import simplify
from dezero.compiler.passes.sums import join_slices, merge_sums
from dezero.tracing.ir import Program


def optimize(program: Program) -> Program:
    """The program in the form that fuses best."""
    for rewrite in (simplify, merge_sums, join_slices, thin_products, merge_products):
        program = rewrite(program)
    return program
