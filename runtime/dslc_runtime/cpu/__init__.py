"""Running generated kernels on the CPU. Only `native` imports Numba, and only to compile."""
