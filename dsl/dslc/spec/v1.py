"""Version 1 of the language."""

import logging
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, ValidationError, field_validator

from dslc.layers import AnyLayer, Layer
from dslc.layers.blocks import Block
from dslc.layers.registry import parse_layer
from dslc.layers.wiring import MOST_LAYERS, Body, Unreadable, Wiring, wire
from dslc.nn.network import BATCH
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
    layers = [step.name for step in wiring.steps]
    problems += [*wiring.problems, *_name_problems(source, layers), *_training_problems(source)]
    if problems:
        raise document.error(problems)

    outputs = source.outputs or layers[-1:]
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
    """With the defaults that depend on a layer's place: names, inputs and outputs."""

    def layers(body: Wiring) -> list[Layer]:
        return [step.spelled_out() for step in body.steps]

    blocks = {
        name: block.model_copy(update={"layers": layers(wiring.blocks[name])})
        for name, block in source.blocks.items()
    }
    filled = {"blocks": blocks, "layers": layers(wiring), "outputs": outputs}
    return source.model_copy(update=filled)


def _name_problems(source: SpecV1, layers: list[str]) -> Iterator[Problem]:
    known, seen = set(layers), set()
    for index, name in enumerate(source.outputs or ()):
        if name not in known:
            message = f"there is no layer {name!r}{did_you_mean(name, layers)}"
            yield Problem(("outputs", index), message)
        elif name in seen:
            yield Problem(("outputs", index), f"{name!r} is listed twice")
        seen.add(name)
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
    holders = [
        step.name for step in wiring.steps if any(n.startswith(f"{step.name}.") for n in names)
    ]
    bodies = [(wiring, [*outputs, *names, *holders])]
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
    return list(wire(main, bodies).problems) if readable else []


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


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
