"""`--folds`: scores on rows that were held out in turn."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from dslc.backends import Backend
from dslc.driver.job import Job
from dslc.driver.spec_source import SpecSource
from dslc_runtime.console import Console
from dslc_runtime.data.cutting import Fold
from dslc_runtime.errors import DslcError

Scores = Mapping[str, float]


def scores_of(source: SpecSource, backend: Backend) -> Mapping[str, Scores]:
    """Of each split, after a run that prints nothing and leaves no folder."""
    return Job(source).start(backend, Console(silent=True)).train().metrics


def fold_scores(source: SpecSource, folds: int, backend: Backend) -> Iterator[Scores]:
    """Each fold has its own preprocessing and weights. The spec's test rows take no part."""
    settings = source.request.settings
    if settings.window:
        raise DslcError("--folds cannot cut windows; their test split is the latest stretch")
    test = settings.test if isinstance(settings.test, float) else 0.0
    for index in range(folds):
        yield scores_of(replace(source, splits={"test": Fold(index, folds, test)}), backend)["test"]


def mean_and_deviation(folds: Sequence[Scores]) -> tuple[Scores, Scores]:
    values = {name: [fold[name] for fold in folds] for name in folds[0]}
    return (
        {name: float(np.mean(each)) for name, each in values.items()},
        {name: float(np.std(each, ddof=1)) for name, each in values.items()},
    )
