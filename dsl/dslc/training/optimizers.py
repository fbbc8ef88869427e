"""Optimizers, with PyTorch's options and arithmetic."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from dslc.options import Count, NonNegative, OptionError, Options, Positive
from dslc.training.schedules import Schedule

Decay = Annotated[float, Field(ge=0, lt=1)]


class Phased(Options):
    steps: Count | None = Field(None, description="The length of this phase, in a list of them.")


class FirstOrder(Phased):
    learning_rate: Positive = 1e-3
    weight_decay: NonNegative = 0.0
    clip_grad_norm: Positive | None = None
    schedule: Schedule | None = None


class Sgd(FirstOrder):
    kind: Literal["sgd"] = "sgd"
    momentum: NonNegative = 0.0
    dampening: Decay = 0.0
    nesterov: bool = False

    @model_validator(mode="after")
    def _needs_momentum(self) -> Self:
        for key in ("dampening", "nesterov"):
            if getattr(self, key) and not self.momentum:
                raise OptionError("has no effect without momentum; set that, or remove this", key)
        if self.nesterov and self.dampening:
            raise OptionError("must be 0 with nesterov", "dampening")
        return self


class AdamFamily(FirstOrder):
    betas: Annotated[list[Decay], Field(min_length=2, max_length=2)] = Field([0.9, 0.999])
    eps: Positive = 1e-8
    amsgrad: bool = False


class Adam(AdamFamily):
    kind: Literal["adam"] = "adam"


class AdamW(AdamFamily):
    kind: Literal["adamw"] = "adamw"
    weight_decay: NonNegative = 0.01


class RmsProp(FirstOrder):
    kind: Literal["rmsprop"] = "rmsprop"
    learning_rate: Positive = 1e-2
    alpha: Decay = 0.99
    eps: Positive = 1e-8
    momentum: NonNegative = 0.0
    centered: bool = False


class Lbfgs(Phased):
    """L-BFGS with a strong Wolfe line search, which chooses the length of each step."""

    kind: Literal["lbfgs"] = "lbfgs"
    learning_rate: Positive = 1.0
    history_size: Count = 100


Optimizer = Annotated[Sgd | Adam | AdamW | RmsProp | Lbfgs, Field(discriminator="kind")]
