"""How a spec trains: the options of losses, optimizers and schedules, and the graphs they build."""

from dslc.training.losses import Loss, Mse
from dslc.training.optimizers import Optimizer, Sgd
from dslc.training.settings import Training, conflicts

__all__ = ["Loss", "Mse", "Optimizer", "Sgd", "Training", "conflicts"]
