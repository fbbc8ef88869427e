"""A box for each layer."""

from collections.abc import Collection
from dataclasses import replace

from dslc.draw.picture import Box, Frame, Role, dot_text, shape_text
from dslc.draw.repeats import fold_repeats
from dslc.nn.network import LayerSummary, Network


def draw_layers(network: Network, outputs: Collection[str], rows: int) -> str:
    layers = network.summary(rows)
    # A block only passes on its last layer, so it is a frame, and no box.
    passed_on = {x.name: x.inputs[0] for x in layers if x.kind == "block" and x.name not in outputs}

    def resolved(name: str) -> str:
        return resolved(passed_on[name]) if name in passed_on else name

    inputs = [
        Box(port.name, port.name, (shape_text(port.shape_for(rows)), port.dtype.name), Role.INPUT)
        for port in network.inputs
    ]
    boxes = [
        replace(_box(layer, layer.name in outputs), sources=tuple(map(resolved, layer.inputs)))
        for layer in layers
        if layer.name not in passed_on
    ]
    blocks = [layer.name for layer in reversed(layers) if layer.kind == "block"]
    framed = [box if box.frames else _in_blocks(box, blocks) for box in fold_repeats(boxes)]
    total = sum(layer.parameters for layer in layers if layer.kind != "block")
    return dot_text(f"{network.name}: {total:,} parameters", inputs + framed)


def _box(layer: LayerSummary, is_output: bool) -> Box:
    role = Role.OUTPUT if is_output else Role.HEAVY if layer.parameters else Role.LIGHT
    count = f"{layer.parameters:,} parameters" if layer.parameters else ""
    details = (layer.name, shape_text(layer.shape), count)
    signature = (layer.kind, layer.shape, layer.parameters, is_output)
    return Box(layer.name, layer.kind, details, role, layer=layer.name, signature=signature)


def _in_blocks(box: Box, blocks: list[str]) -> Box:
    around = [block for block in blocks if box.layer.startswith(f"{block}.")]
    return replace(box, frames=tuple(Frame(block, block) for block in around))
