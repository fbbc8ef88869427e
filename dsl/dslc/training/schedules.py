"""How the learning rate changes over a phase."""

from typing import Annotated, Literal

from pydantic import Field

from dslc.options import Count, NonNegative, Options, Positive, Whole


class Warmed(Options):
    warmup_steps: Whole = Field(0, description="The rate rises linearly over this many steps.")


class Constant(Warmed):
    """No change after the warm-up."""

    kind: Literal["constant"] = "constant"


class Cosine(Warmed):
    """Half a cosine, step by step, from the end of the warm-up down to 0."""

    kind: Literal["cosine"] = "cosine"


class Step(Warmed):
    """Multiplies the rate by `gamma` every `step_size` epochs."""

    kind: Literal["step"] = "step"
    step_size: Count
    gamma: Positive = 0.1


class Exponential(Warmed):
    """Multiplies the rate by `gamma` every epoch."""

    kind: Literal["exponential"] = "exponential"
    gamma: Positive


class Plateau(Warmed):
    """Multiplies the rate by `factor` when the loss has not fallen for over `patience` epochs."""

    kind: Literal["plateau"] = "plateau"
    factor: Annotated[float, Field(gt=0, lt=1)] = 0.1
    patience: Whole = 10
    threshold: Annotated[float, Field(ge=0, lt=1)] = 1e-4
    cooldown: Whole = 0
    min_lr: NonNegative = 0.0


Schedule = Annotated[Constant | Cosine | Step | Exponential | Plateau, Field(discriminator="kind")]
