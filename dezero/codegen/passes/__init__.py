"""Rewrites of a Program that keep its results, to rounding, and the order of its effects."""

from dezero.codegen.passes.convolutions import fuse_epilogues
from dezero.codegen.passes.loops import optimize_loops
from dezero.codegen.passes.products import merge_products, thin_products
from dezero.codegen.passes.simplify import simplify
from dezero.codegen.passes.sums import join_slices, merge_sums
from dezero.ir.program import Program


def optimize(program: Program) -> Program:
    """The program in the form that fuses best."""
    program = optimize_loops(program, optimize)
    for rewrite in (
        simplify,
        fuse_epilogues,
        merge_sums,
        join_slices,
        thin_products,
        merge_products,
    ):
        program = rewrite(program)
    return program
