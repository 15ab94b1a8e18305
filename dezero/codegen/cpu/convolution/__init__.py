"""The schedules of convolution and pooling, on images whose channels are adjacent in memory.

`direct` serves any convolution, `winograd` those of 3×3 filters, and `sweep` the windows that treat
each channel alone. All take their sizes at run time, so each is compiled once for a dtype.

Filters are rearranged a block at a time, just before that block is used. No copy outlives a call,
so none can be stale or take memory.
"""
