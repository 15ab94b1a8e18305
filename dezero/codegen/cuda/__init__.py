"""The back end for CuPy.

`grids` shares a schedule's loops among a card's threads, `source` writes them as CUDA, and
`launch` starts them: one by one for an eager call, and as CUDA graphs for `compile`.
"""
