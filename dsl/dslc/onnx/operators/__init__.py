"""ONNX's operators, as composites of our primitives. Importing a family registers it."""

from dslc.onnx.operators import (  # noqa: F401
    arithmetic,
    control,
    indexing,
    linear,
    normalization,
    quantization,
    recurrent,
    reductions,
    shapes,
    windows,
)
