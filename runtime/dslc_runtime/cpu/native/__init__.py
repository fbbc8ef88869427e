"""Teaches Numba the intrinsics of `language`, and turns kernels into object code."""
