"""A box for each operation of a graph, and a frame around each kernel or loop.

Views, reshapes and literals cost nothing, and weights are many, so none has a box: arrows pass
through the first two, and the others are named in the box that uses them.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from itertools import count

from dslc.draw.kernels import merge_light_boxes
from dslc.draw.picture import Box, Frame, Role, dot_text, shape_text
from dslc.draw.repeats import fold_repeats
from dslc.ir import Graph, Node, ops
from dslc.ir.primitives.call import Call, Result
from dslc.ir.primitives.contract import Contract, Convolve
from dslc.ir.primitives.custom import CustomGradient
from dslc.ir.primitives.elementwise import Cast, Elementwise
from dslc.ir.primitives.leaves import Constant, Fill, Iota
from dslc.ir.primitives.reduce import Reduce
from dslc.ir.primitives.scan import Scan
from dslc.ir.primitives.view import Reshape, View
from dslc.ir.repeats import unroll

MOST_ARROWS = 4  # from a scalar

_Origin = Hashable  # the key of a box, or a _Mention


@dataclass(frozen=True)
class _Mention:
    text: str


def draw_graph(graph: Graph, title: str) -> str:
    graph = unroll(graph)
    drawer = _Drawer()
    origins = drawer.draw(graph, {name: _Mention(name) for name in graph.inputs}, (), None)
    boxes = {box.key: box for box in drawer.boxes}
    for name, origin in origins.items():
        if origin in boxes:
            box = boxes[origin]
            boxes[origin] = replace(box, details=(*box.details, f"→ {name}"), role=Role.OUTPUT)
    return dot_text(title, fold_repeats(list(boxes.values())))


class _Drawer:
    def __init__(self) -> None:
        self.boxes: list[Box] = []
        self._keys = count()

    def draw(
        self,
        graph: Graph,
        inputs: Mapping[str, _Origin],
        frames: tuple[Frame, ...],
        layer: str | None,
    ) -> dict[str, _Origin]:
        """Where each output comes from. In a call, all boxes count as the call's `layer`."""
        origins: dict[Node, _Origin] = {}
        results: dict[Node, dict[str, _Origin]] = {}
        for node in graph.nodes:
            own_layer = node.layer if layer is None else layer
            match node.op:
                case ops.Input(name):
                    origins[node] = inputs[name]
                case Fill(value):
                    origins[node] = _Mention(f"{value:.4g}")
                case Constant() | Iota():
                    kind = "constant" if isinstance(node.op, Constant) else "positions"
                    origins[node] = _Mention(f"{kind} {shape_text(node.shape)}")
                case View() | Reshape() | CustomGradient():
                    origins[node] = origins[node.operands[0]]
                case Result(name):
                    origins[node] = results[node.operands[0]][name]
                case Call(_, names):
                    given = {
                        name: _Mention("a shared scalar") if _is_shared(graph, x) else origins[x]
                        for name, x in zip(names, node.operands, strict=True)
                    }
                    results[node] = self._draw_call(node, given, frames, own_layer)
                case _:
                    operands = [origins[x] for x in node.operands]
                    self.boxes.append(replace(self._box(node, operands, frames), layer=own_layer))
                    origins[node] = self.boxes[-1].key
        return {name: origins[node] for name, node in graph.outputs.items()}

    def _draw_call(
        self, call: Node, given: Mapping[str, _Origin], frames: tuple[Frame, ...], layer: str
    ) -> dict[str, _Origin]:
        assert isinstance(call.op, Call)
        if isinstance(call.op, Scan):
            loop = Frame(next(self._keys), f"{call.layer}: {call.op.length} steps")
            return self.draw(call.op.body, given, (*frames, loop), layer)
        kernel, first = Frame(next(self._keys), call.layer or "kernel", True), len(self.boxes)
        origins = self.draw(call.op.body, given, (*frames, kernel), layer)
        self.boxes[first:], merged_into = merge_light_boxes(self.boxes[first:])
        return {name: merged_into.get(origin, origin) for name, origin in origins.items()}

    def _box(self, node: Node, operands: list[_Origin], frames: tuple[Frame, ...]) -> Box:
        mentions = dict.fromkeys(x.text for x in operands if isinstance(x, _Mention))
        details = ("" if frames else node.layer, *mentions, shape_text(node.shape))
        role = Role.HEAVY if isinstance(node.op, Contract | Convolve) else Role.LIGHT
        signature = (_title(node), node.type)
        key = next(self._keys)
        return Box(key, _title(node), details, role, tuple(operands), frames, signature=signature)


def _is_shared(graph: Graph, x: Node) -> bool:
    """Such as a learning rate, whose arrows to every update would bury all the others."""
    return x.size == 1 and isinstance(x.op, Result) and len(graph.users[x]) > MOST_ARROWS


def _title(node: Node) -> str:
    match node.op:
        case Elementwise(function):
            return function
        case Reduce(function):
            return f"reduce {function}"
        case Contract(left, right, result):
            return f"contract {left},{right}→{result}"
        case Cast(dtype):
            return f"to {dtype.name}"
    return type(node.op).__name__.lower()
