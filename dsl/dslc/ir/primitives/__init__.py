"""A file for each kind of primitive: its rules, and the functions that build it."""
