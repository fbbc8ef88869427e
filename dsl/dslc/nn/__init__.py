"""Composites of IR primitives that both front ends share, as plain functions on nodes."""
