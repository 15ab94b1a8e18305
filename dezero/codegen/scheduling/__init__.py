"""From a program on values to a schedule of fused loops, products and calls on memory.

Nothing here knows the device: `native` emits a schedule for a CPU.
"""
