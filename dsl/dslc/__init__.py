"""A compiler for neural networks written as JSON."""
