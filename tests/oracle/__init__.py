"""Specs built in PyTorch, sharing no code with the compiler. Tests and benchmarks compare to it."""
