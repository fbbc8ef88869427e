"""The terms of a loss."""

from typing import Annotated, Literal

from pydantic import Field

from dslc.options import Name, NonNegative, Options, Positive, Probability


class Term(Options):
    prediction: Name | None = Field(None, description="A layer; the first output by default.")
    weight: float = Field(1.0, description="Scales this term in the sum.")
    mask: Name | None = Field(
        None, description="A data entry or layer over the leading axes. False does not count."
    )


class Mean(Term):
    """The mean of the prediction itself."""

    kind: Literal["mean"] = "mean"


class Comparison(Term):
    target: Name | float = Field(
        "target", description="A data entry, a layer, an input as preprocessed, or a number."
    )


class Mse(Comparison):
    """The mean squared error."""

    kind: Literal["mse"] = "mse"


class L1(Comparison):
    """The mean absolute error."""

    kind: Literal["l1"] = "l1"


class Huber(Comparison):
    """Squared error up to `delta`, and linear beyond it."""

    kind: Literal["huber"] = "huber"
    delta: Positive = 1.0


class BceWithLogits(Comparison):
    """Binary cross-entropy of the prediction's sigmoid."""

    kind: Literal["bce_with_logits"] = "bce_with_logits"
    pos_weight: Positive | Annotated[list[Positive], Field(min_length=1)] = 1.0


class CrossEntropy(Comparison):
    """Cross-entropy of logits, with the classes on the last axis."""

    kind: Literal["cross_entropy"] = "cross_entropy"
    label_smoothing: Probability = 0.0
    class_weight: Annotated[list[NonNegative], Field(min_length=1)] | None = None


Loss = Annotated[
    Mse | L1 | Huber | BceWithLogits | CrossEntropy | Mean, Field(discriminator="kind")
]
