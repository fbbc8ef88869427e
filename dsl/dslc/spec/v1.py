"""Version 1 of the language."""

import logging
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, ValidationError, field_validator, model_validator

from dslc.layers import AnyLayer, Layer
from dslc.layers.blocks import Block
from dslc.layers.registry import parse_layer
from dslc.layers.wiring import MOST_LAYERS, Body, Unreadable, Wiring, wire
from dslc.options import (
    Count,
    Name,
    OneOrMany,
    OptionError,
    Options,
    Problem,
    SpecError,
    did_you_mean,
)
from dslc.options.problems import MOST_PROBLEMS
from dslc.spec.data import DataSpec, InputSpec
from dslc.spec.document import Document, child
from dslc.spec.spec import Spec, Weights
from dslc.spec.validation import problems_of
from dslc.training import Loss, Optimizer, Training, conflicts
from dslc_runtime.data.request import BATCH, CLASSES

Layers = Annotated[list[AnyLayer], Field(min_length=1)]
Names = Annotated[list[Name], Field(min_length=1)]


class ModelOptions(Options):
    name: Name
    batch: Count | Literal["all"] = Field(description="The rows in one step.")
    dtype: Literal["float32", "float64"] = "float32"
    dims: dict[Name, Count] = Field({}, description="Named sizes.")
    tf32: bool = Field(False, description="Lets a GPU multiply matrices in TensorFloat-32.")
    weights: Weights | None = None

    @field_validator("dims")
    @classmethod
    def _leave_batch_alone(cls, dims: dict[str, int]) -> dict[str, int]:
        if BATCH in dims:
            raise OptionError("this size is `model.batch`; set it there", BATCH)
        return dims

    @model_validator(mode="after")
    def _has_float32_to_round(self) -> Self:
        if self.tf32 and self.dtype != "float32":
            raise OptionError("has no effect on a float64 model; remove it", "tf32")
        return self


class BlockDefinition(Options):
    """A sub-network, which returns its last layer."""

    description: str | None = None
    inputs: Names
    layers: Layers


class SpecV1(Options):
    """A dslc spec, version 1."""

    json_schema: str | None = Field(None, alias="$schema")
    schema_version: Literal[1]
    description: str | None = None
    model: ModelOptions
    inputs: list[InputSpec] = Field(min_length=1)
    blocks: dict[Name, BlockDefinition] = Field({})
    layers: Layers
    outputs: Names | None = Field(None, description="By default the last layer.")
    loss: OneOrMany[Loss] | None = Field(None, description="One term, or a list that is summed.")
    optimizer: OneOrMany[Optimizer] | None = Field(None, description="One, or a list of phases.")
    training: Training | None = None
    data: DataSpec | None = None


def read(document: Document) -> Spec:
    if _layers_written(document.root) > MOST_LAYERS:
        message = f"there are over {MOST_LAYERS:,} layers"
        raise SpecError([Problem(("layers",), message, str(document.file or ""))])
    problems = document.repeated_keys()
    try:
        source = SpecV1.model_validate(document.root)
    except ValidationError as failure:
        problems += problems_of(failure, document.root)
        if len(problems) < MOST_PROBLEMS:
            problems += _wiring_problems(document.root)
        raise document.error(problems) from None

    wiring = wire(
        Body([each.name for each in source.inputs], source.layers),
        {name: Body(block.inputs, block.layers) for name, block in source.blocks.items()},
    )
    problems += [*wiring.problems, *_name_problems(document.root, wiring)]
    problems += [*_size_problems(source, document.root), *_training_problems(source)]
    if problems:
        raise document.error(problems)

    outputs = source.outputs or [wiring.steps[-1].name]
    for problem in _unused(source, wiring, outputs):
        logging.getLogger("dslc").warning("%s", document.locate(problem))
    return Spec(
        version=1,
        name=source.model.name,
        batch=source.model.batch,
        dtype=np.dtype(source.model.dtype),
        dims=source.model.dims,
        tf32=source.model.tf32,
        weights=source.model.weights,
        inputs=source.inputs,
        wiring=wiring,
        outputs=outputs,
        losses=source.loss or [],
        optimizers=source.optimizer or [],
        training=source.training or (Training() if source.optimizer else None),
        data=source.data,
        source=_spelled_out(source, wiring, outputs),
        document=document,
    )


def _spelled_out(source: SpecV1, wiring: Wiring, outputs: list[str]) -> SpecV1:
    """With the defaults that depend on a layer's place: names, inputs, outputs and predictions."""

    def layers(body: Wiring) -> list[Layer]:
        return [step.spelled_out() for step in body.steps]

    blocks = {
        name: block.model_copy(update={"layers": layers(wiring.blocks[name])})
        for name, block in source.blocks.items()
    }
    loss = source.loss and [
        term.model_copy(update={"prediction": term.prediction or outputs[0]})
        for term in source.loss
    ]
    filled = {"blocks": blocks, "layers": layers(wiring), "outputs": outputs, "loss": loss}
    return source.model_copy(update=filled)


def _name_problems(root: dict[str, Any], wiring: Wiring) -> Iterator[Problem]:
    """The layers that `outputs` and the loss name. The spec need not be valid."""
    layers = dict.fromkeys(step.name for step in wiring.steps)

    def unknown(name: str, *path: str | int) -> Problem:
        return Problem(path, f"there is no layer {name!r}{did_you_mean(name, layers)}")

    seen = set()
    for index, name in enumerate(_listed(root.get("outputs"))):
        if not (name and isinstance(name, str)):
            continue
        if name not in layers:
            yield unknown(name, "outputs", index)
        elif name in seen:
            yield Problem(("outputs", index), f"{name!r} is listed twice")
        seen.add(name)
    for index, term in enumerate(_listed(root.get("loss")) or [root.get("loss")]):
        name = child(term, "prediction")
        if name and isinstance(name, str) and name not in layers and name not in wiring.inputs:
            yield unknown(name, "loss", index, "prediction")


def _size_problems(source: SpecV1, root: dict[str, Any]) -> Iterator[Problem]:
    texts = set(_texts([root.get(key) for key in ("inputs", "blocks", "layers")]))
    mentioned = texts.union(*(re.split(r"\W", text) for text in texts))  # as in formulas
    for name in source.model.dims:
        # A run's spec.json gives the number of classes, whether a layer asks for it or not.
        if name != CLASSES and name not in mentioned:
            yield Problem(("model", "dims", name), "no input or layer uses this size; remove it")
    for index, each in enumerate(source.inputs):
        try:
            each.to_runtime(source.model.dims, source.model.dtype)
        except OptionError as error:
            yield Problem(("inputs", index, *error.path), str(error))


def _training_problems(source: SpecV1) -> Iterator[Problem]:
    if not (source.loss or source.optimizer or source.training):
        return
    for key in ("loss", "optimizer"):
        if getattr(source, key) is None:
            way_out = "or leave out all of `loss`, `optimizer` and `training` to only predict"
            yield Problem((key,), f"training needs this key; add it, {way_out}")
    if source.optimizer:
        yield from conflicts(source.optimizer, source.training or Training())


def _unused(source: SpecV1, wiring: Wiring, outputs: list[str]) -> Iterator[Problem]:
    """What was probably meant to be connected."""
    terms = [dict(term) for term in source.loss or ()]
    named = [term.get(key) for term in terms for key in ("prediction", "target", "mask")]
    names = [name for name in named if isinstance(name, str)]
    bodies = [(wiring, [*outputs, *names])]
    bodies += [(block, [block.steps[-1].name]) for block in wiring.blocks.values()]
    steps = [step for body, _ in bodies for step in body.steps]
    for body, results in bodies:
        needed = body.needed_for(results) | {step.layer.share for step in body.steps}
        for step in body.steps:
            if step.name not in needed:
                yield Problem(step.path, f"layer {step.name!r} reaches no output and no loss")
    used = {step.layer.block for step in steps if isinstance(step.layer, Block)}
    for name in wiring.blocks:
        if name not in used:
            yield Problem(("blocks", name), "no layer uses this block")


def _wiring_problems(root: dict[str, Any]) -> list[Problem]:
    """What else is wrong with the layers of a spec that failed validation."""
    names = [child(each, "name") for each in _listed(root.get("inputs"))]
    blocks = root.get("blocks") or {}
    if not isinstance(blocks, dict):
        return []
    main = _salvage(names, root.get("layers"))
    bodies = {
        name: _salvage(_listed(child(block, "inputs")), child(block, "layers"))
        for name, block in blocks.items()
    }
    everything = [main, *bodies.values()]
    readable = all(body.inputs and body.layers for body in everything)
    if not readable:
        return []
    wiring = wire(main, bodies)
    return [*wiring.problems, *_name_problems(root, wiring)]


def _salvage(inputs: list[Any], layers: Any) -> Body:
    def layer(value: Any) -> Layer:
        try:
            return parse_layer(value)
        except (ValidationError, OptionError):
            name = child(value, "name")
            return Unreadable(kind="", name=name if name and isinstance(name, str) else None)

    named = all(isinstance(name, str) for name in inputs)
    return Body(inputs if named else [], [layer(value) for value in _listed(layers)])


def _layers_written(root: dict[str, Any]) -> int:
    blocks = root.get("blocks")
    bodies = [root, *(blocks.values() if isinstance(blocks, dict) else ())]
    return sum(len(_listed(child(body, "layers"))) for body in bodies)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    for each in value.values() if isinstance(value, dict) else _listed(value):
        yield from _texts(each)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
