"""What an emitted project's own scripts call."""

from dslc_runtime.scripts.project import INITIAL_WEIGHTS, PREPROCESSING, Project

__all__ = ["INITIAL_WEIGHTS", "PREPROCESSING", "Project"]
