"""The kinds of layer, a file for each family. Other packages subclass `Layer` too."""

from dslc.layers.base import Layer, Manual
from dslc.layers.registry import AnyLayer
from dslc.layers.scope import Scope

__all__ = ["AnyLayer", "Layer", "Manual", "Scope"]
