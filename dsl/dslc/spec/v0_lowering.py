"""Version 0 as an ordinary spec: Frame's random draws become inline data and initial values."""

import logging
import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from dslc.ir import Node
from dslc.layers import Layer, Scope
from dslc.layers.initializers import constant
from dslc.layers.wiring import Body, wire
from dslc.nn.linear import linear
from dslc.options import OptionError
from dslc.spec.data import DataSpec, Inline, InputSpec
from dslc.spec.document import Document, child
from dslc.spec.spec import Spec
from dslc.spec.v0 import LARGEST, DataV0, InlineV0, LayerV0, SpecV0, UniformV0
from dslc.spec.validation import problems_of
from dslc.training import Mse, Sgd, Training
from dslc_runtime.data.request import BATCH, TARGET
from dslc_runtime.engine import Array
from dslc_runtime.errors import did_you_mean
from dslc_runtime.problems import JsonPath, Problem
from dslc_runtime.training import version_0

MOST_VALUES = 2**24  # of data and parameters together


class RowBiasLinear(Layer):
    """Frame's linear layer, with its initial values. It has a bias for each row of the batch."""

    kind: str = "linear"
    weight: Any
    bias: Any

    def build(self, scope: Scope, x: Node) -> Node:
        y = linear(x, scope.parameter("weight", self.weight.shape, constant(self.weight)))
        if self.bias is None:
            return y
        if y.shape != self.bias.shape:
            rows = len(self.bias)
            message = f"there is a bias for each of {rows} rows, so give exactly {rows} at a time"
            raise OptionError(message, "bias_shape")
        return y + scope.parameter("bias", self.bias.shape, constant(self.bias))


def read(document: Document) -> Spec:
    source = _validate(document)
    if problems := [*document.repeated_keys(), *_shape_problems(source), *_data_problems(source)]:
        raise document.error(problems)

    (x,) = source.inputs
    filled_in = partial(source.model_dump, mode="json", exclude_none=True)
    batch, weights = version_0.draw(filled_in())
    wiring = wire(Body([x.name], [_lower(each, weights) for each in source.layers]), {})
    if wiring.problems:
        raise document.error(wiring.problems)
    return Spec(
        name=source.model.name,
        batch=source.model.batch,
        dtype=np.dtype(np.float32),
        dims={},
        tf32=False,
        weights=None,
        inputs=[InputSpec(name=x.name, shape=[BATCH, x.shape[1]])],
        wiring=wiring,
        outputs=[source.loss.prediction],
        losses=[Mse(prediction=source.loss.prediction)],
        optimizers=[Sgd(learning_rate=source.optimizer.learning_rate)],
        training=Training(**source.training.model_dump(), shuffle=False),
        data=DataSpec(train={name: Inline(**each) for name, each in batch.items()}),
        document=document,
        filled_in=lambda _: filled_in(),
        data_entries=[TARGET],
        states_its_weights=True,
        prints_predictions=True,
        has_default_folder=False,
    )


def _lower(layer: LayerV0, weights: Mapping[str, Array]) -> Layer:
    weight, bias = weights[f"{layer.name}.weight"], weights.get(f"{layer.name}.bias")
    return RowBiasLinear(
        name=layer.name, input=layer.input, activation=layer.activation, weight=weight, bias=bias
    )


def _validate(document: Document) -> SpecV0:
    """Frame ignores unknown keys, so here they only get a warning."""
    root = document.root
    name = child(child(root.get("inputs"), 0), "name")
    if isinstance(root.get("data"), dict) and isinstance(name, str):
        known = [name, *DataV0.known_keys()]
        for key in [key for key in root["data"] if key not in known]:
            _ignore(document, Problem(("data", key), f"unknown key{did_you_mean(key, known)}"))
    try:
        return SpecV0.model_validate(root)
    except ValidationError as failure:
        problems = problems_of(failure, root)
    unknown = [problem for problem in problems if problem.message.startswith("unknown key")]
    if len(unknown) < len(problems):
        problems += [*document.repeated_keys(), *_other_problems(root, problems)]
        raise document.error(problems)
    for problem in unknown:
        _ignore(document, problem)
    return SpecV0.model_validate(root)


def _other_problems(root: dict[str, Any], known: list[Problem]) -> Iterator[Problem]:
    """The shapes and the data can be checked, as far as the faults lie in other sections."""
    faulty = {problem.path[:1] for problem in known}
    sections = {
        key: TypeAdapter(field.rebuild_annotation()).validate_python(root[key])
        for key, field in SpecV0.model_fields.items()
        if key in ("model", "inputs", "layers", "loss", "data") and (key,) not in faulty
    }
    if sections.keys() >= {"model", "inputs", "layers", "loss"}:
        source = SpecV0.model_construct(**sections)
        yield from _shape_problems(source)
        yield from _data_problems(source) if "data" in sections else ()


def _ignore(document: Document, problem: Problem) -> None:
    if document.option_that_set(problem.path):
        raise document.error([problem])
    logging.getLogger("dslc").warning("%s", document.locate(problem))
    holder = document.root
    for step in problem.path[:-1]:
        holder = holder[step]
    del holder[problem.path[-1]]


def _shape_problems(source: SpecV0) -> Iterator[Problem]:
    def expect(path: JsonPath, given: list[int], needed: list[int], why: str) -> Iterator[Problem]:
        if given != needed:
            yield Problem(path, f"must be {needed}, not {given}: {why}")

    (x,), batch = source.inputs, source.model.batch
    yield from expect(("inputs", 0, "shape"), x.shape, [batch, x.shape[1]], f"the batch is {batch}")
    widths = {x.name: x.shape[1]}
    for index, layer in enumerate(source.layers):
        path, (_, width) = ("layers", index), layer.weight_shape
        if layer.input in widths:
            needed, why = [widths[layer.input], width], f"{layer.name!r} reads {layer.input!r}"
            yield from expect((*path, "weight_shape"), layer.weight_shape, needed, why)
        else:
            message = f"there is no input or earlier layer {layer.input!r}"
            yield Problem((*path, "input"), message + did_you_mean(layer.input, widths))
        if layer.bias_shape:
            why = f"{layer.name!r} has a bias for each row"
            yield from expect((*path, "bias_shape"), layer.bias_shape, [batch, width], why)
        if layer.name in widths:
            yield Problem((*path, "name"), f"{layer.name!r} already names the input or a layer")
        widths.setdefault(layer.name, width)

    prediction, layers = source.loss.prediction, [layer.name for layer in source.layers]
    if prediction in layers:
        needed, why = [batch, widths[prediction]], f"that is the shape of {prediction!r}"
        yield from expect(("loss", "target_shape"), source.loss.target_shape, needed, why)
    else:
        message = f"there is no layer {prediction!r}{did_you_mean(prediction, layers)}"
        yield Problem(("loss", "prediction"), message)


def _data_problems(source: SpecV0) -> Iterator[Problem]:
    (x,), data = source.inputs, source.data
    if x.name in DataV0.known_keys():
        yield Problem(("inputs", 0, "name"), f"`data` uses {x.name!r} for something else")
    elif x.name not in dict(data):
        yield Problem(("data", x.name), "the input needs a source here")

    ranges: dict[JsonPath, list[float]] = {
        ("data", "params", "weight_range"): data.params.weight_range,
        ("data", "params", "bias_range"): data.params.bias_range,
    }
    shapes = {x.name: x.shape, "target": source.loss.target_shape}
    for name, entry in data:
        if isinstance(entry, UniformV0):
            ranges["data", name, "range"] = entry.range
        elif isinstance(entry, InlineV0) and len(entry.values) != math.prod(shapes[name]):
            message = f"the shape {shapes[name]} needs {math.prod(shapes[name])} values"
            yield Problem(("data", name, "values"), f"{message}, not {len(entry.values)}")
    for path, (low, high) in ranges.items():
        if not 0 <= high - low <= LARGEST:
            yield Problem(path, "must be [low, high], with a difference that fits in float32")

    tensors = [*shapes.values()]
    tensors += [s for each in source.layers for s in (each.weight_shape, each.bias_shape) if s]
    if sum(math.prod(shape) for shape in tensors) > MOST_VALUES:
        message = f"data and parameters exceed {MOST_VALUES:,} values; use schema_version 1"
        yield Problem(("layers",), message)
