"""The back end for CuPy: a schedule's steps become CUDA kernels, and runs of them CUDA graphs."""
