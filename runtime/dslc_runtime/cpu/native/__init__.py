"""Teaches Numba the words of `language`, and turns kernels into object code."""
