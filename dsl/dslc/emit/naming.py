"""The words that emitted code is named and headed with, in any language."""

from dslc.kernels.attention import AttentionKernel
from dslc.kernels.kernel import Kernel
from dslc.kernels.phases import is_scatter
from dslc.kernels.product import find_product
from dslc.kernels.program import Communicate, Instruction
from dslc.passes.memory_planning import Place
from dslc_runtime.names import MOMENT


def heading_of(step: Instruction) -> str:
    """Steps in a row with the same heading make a paragraph."""
    if isinstance(step, Communicate):
        return "All ranks together"
    layer, is_forward = step.origin.layer, step.origin.stage == "forward"
    return layer and (repr(layer) if is_forward else f"{layer!r}, backward")


def buffer_words(place: Place) -> tuple[str, str]:
    """What to make a buffer's name from, and the word to use if that is not enough."""
    if place.values is not None:
        return f"{place.name} constant", "layer"
    if place.kind == "input" and place.name.startswith(MOMENT):
        kind, _, owner = place.name.removeprefix(MOMENT).partition(":")
        return f"{owner} {kind}", "layer"
    return place.name, "layer" if place.name else place.kind


def kernel_kind(kernel: Kernel) -> str:
    if isinstance(kernel, AttentionKernel):
        return "blocks"
    if find_product(kernel):
        return "product"
    return "scatter" if is_scatter(kernel) else "reduction" if kernel.inner else "elementwise"
