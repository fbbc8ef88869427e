"""Runs kernels that are written in C, with the CPU's engine."""
