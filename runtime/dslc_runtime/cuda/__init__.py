"""The `cuda` backend's runtime. Importing it needs neither a GPU nor Numba."""
