"""How the learning rate changes over a phase."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from dslc.ir import Node, ops
from dslc.nn.hyperparameters import Hyperparameters
from dslc.options import Count, NonNegative, Options, Positive, Whole


@dataclass(frozen=True)
class Clock:
    """Where a step stands in its phase, as float scalars."""

    step: Node  # from 0
    steps: Node
    epoch: Node


class Warmed(Options):
    warmup_steps: Whole = Field(0, description="The rate rises linearly over this many steps.")

    def rate(self, learning_rate: Node, clock: Clock, numbers: Hyperparameters) -> Node:
        rate = learning_rate * self.factor_at(clock, numbers)
        if self.warmup_steps:
            rate *= ops.minimum((clock.step + 1) / self.warmup(numbers), 1)
        return rate

    def warmup(self, numbers: Hyperparameters) -> Node | int:
        return self.warmup_steps and numbers.input("warmup_steps", self.warmup_steps)

    def factor_at(self, clock: Clock, numbers: Hyperparameters) -> Node | float:
        return 1.0


class Constant(Warmed):
    """No change after the warm-up."""

    kind: Literal["constant"] = "constant"


class Cosine(Warmed):
    """Half a cosine, step by step, from the end of the warm-up down to 0."""

    kind: Literal["cosine"] = "cosine"

    def factor_at(self, clock: Clock, numbers: Hyperparameters) -> Node:
        warmup = self.warmup(numbers)
        step, steps = clock.step - warmup, clock.steps - warmup
        return 0.5 + 0.5 * ops.cos(math.pi * ops.relu(step) / ops.maximum(steps, 1))


class Step(Warmed):
    """Multiplies the rate by `gamma` every `step_size` epochs."""

    kind: Literal["step"] = "step"
    step_size: Count
    gamma: Positive = 0.1

    def factor_at(self, clock: Clock, numbers: Hyperparameters) -> Node:
        # The half keeps a division that rounds down from missing a whole number.
        decays = ops.floor((clock.epoch + 0.5) / numbers.input("step_size", self.step_size))
        return ops.exp(decays * numbers.input("gamma", self.gamma, "log"))


class Exponential(Warmed):
    """Multiplies the rate by `gamma` every epoch."""

    kind: Literal["exponential"] = "exponential"
    gamma: Positive

    def factor_at(self, clock: Clock, numbers: Hyperparameters) -> Node:
        return ops.exp(clock.epoch * numbers.input("gamma", self.gamma, "log"))


class Plateau(Warmed):
    """Multiplies the rate by `factor` when the loss has not fallen for over `patience` epochs."""

    kind: Literal["plateau"] = "plateau"
    factor: Annotated[float, Field(gt=0, lt=1)] = 0.1
    patience: Whole = 10
    threshold: Annotated[float, Field(ge=0, lt=1)] = 1e-4
    cooldown: Whole = 0
    min_lr: NonNegative = 0.0


Schedule = Annotated[Constant | Cosine | Step | Exponential | Plateau, Field(discriminator="kind")]
