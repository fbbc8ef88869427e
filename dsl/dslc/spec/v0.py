"""Version 0 of the language, which is that of Frame's `frame_dslc`."""

from typing import Annotated, Literal

import numpy as np
from pydantic import ConfigDict, Field

from dslc.options import Count, Name, Options, Positive, Whole

LARGEST = float(np.finfo(np.float32).max)

Float32 = Annotated[float, Field(ge=-LARGEST, le=LARGEST)]
Matrix = Annotated[list[Count], Field(min_length=2, max_length=2)]
Range = Annotated[list[Float32], Field(min_length=2, max_length=2)]


class ModelV0(Options):
    name: Name
    dtype: Literal["float32"]
    batch: Count


class InputV0(Options):
    name: Name
    shape: Matrix


class LayerV0(Options):
    name: Name
    kind: Literal["linear"]
    input: Name
    weight_shape: Matrix = Field(description="[in, out]")
    bias_shape: Matrix | None = Field(None, description="[batch, out]: a bias for each row.")
    activation: Literal["relu", "none"] = "none"


class LossV0(Options):
    kind: Literal["mse"]
    prediction: Name
    target_shape: Matrix


class OptimizerV0(Options):
    kind: Literal["sgd"]
    learning_rate: Positive


class TrainingV0(Options):
    steps: Count
    seed: int = Field(ge=0, lt=2**32)
    log_every: Whole


class InlineV0(Options):
    kind: Literal["inline"]
    values: list[Float32]


class UniformV0(Options):
    kind: Literal["uniform_seeded"]
    range: Range


class ParamsV0(Options):
    kind: Literal["uniform_seeded"]
    weight_range: Range
    bias_range: Range


SourceV0 = Annotated[InlineV0 | UniformV0, Field(discriminator="kind")]


class DataV0(Options):
    """Also has a source under the input's name."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, SourceV0] = Field(init=False)

    target: SourceV0
    params: ParamsV0


class SpecV0(Options):
    """A dslc spec, version 0."""

    json_schema: str | None = Field(None, alias="$schema")
    schema_version: Literal[0]
    model: ModelV0
    inputs: list[InputV0] = Field(min_length=1, max_length=1)
    layers: list[LayerV0] = Field(min_length=1)
    loss: LossV0
    optimizer: OptimizerV0
    training: TrainingV0
    data: DataV0
