"""What `--search` and `--folds` do before the run itself."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dslc.cli.arguments import Arguments
from dslc.cli.opening import backend_of, source_of
from dslc.driver.cross_validation import Scores, fold_scores, mean_and_deviation, scores_of
from dslc.driver.search import TRIALS, Overrides, Setting, search
from dslc.driver.spec_source import SpecSource
from dslc_runtime.cluster import world
from dslc_runtime.console import Console
from dslc_runtime.errors import DslcError
from dslc_runtime.run_folder import RunFolder
from dslc_runtime.training.metrics import LOWER_IS_BETTER
from dslc_runtime.training.trainer import DivergedError

_SCORED_ROWS = ("data.train", "data.validation", "data.test", "data.split_seed")
_UNITS_OF_LOSS = ("loss", "data.target_transform")


def tuned(arguments: Arguments, console: Console) -> tuple[Arguments, dict[str, Any]]:
    """The arguments for the run, and what `--json` is to add to its result."""
    source = _trainable(arguments)
    if source.folder:
        raise DslcError(f"{source.folder.path} has seen its rows already; name its spec")
    if world().size > 1:
        raise DslcError("--folds and --search run in one process; run them without a launcher")
    if arguments.out:
        RunFolder(arguments.out).require_free()
    if arguments.search:
        return _search(arguments, source, console)

    assert arguments.folds
    folds = []
    for scores in fold_scores(source, arguments.folds, backend_of(arguments)):
        folds.append(scores)
        console.line(f"fold {len(folds)} {_spelled(scores)}")
    mean, std = mean_and_deviation(folds)
    console.line(" ".join(["folds", *(f"{x} {mean[x]:g} ± {std[x]:.2g}" for x in mean)]))
    return arguments, {"folds": {"scores": folds, "mean": mean, "std": std}}


def _search(
    arguments: Arguments, source: SpecSource, console: Console
) -> tuple[Arguments, dict[str, Any]]:
    settings = [Setting.parse(text) for text in arguments.search or ()]
    metric = source.objective.monitor or next(iter(source.objective.metrics), "loss")
    _check_settings(settings, metric, arguments)
    if not arguments.folds and "validation" not in source.dataset.splits:
        raise DslcError("--search needs rows to score on; set data.validation, or add --folds 5")
    backend, trials = backend_of(arguments), []

    def cost_of(overrides: Overrides) -> float:
        tried, scores = _trainable(_with(arguments, overrides)), None
        try:
            if arguments.folds:
                scores, _ = mean_and_deviation(list(fold_scores(tried, arguments.folds, backend)))
            else:
                scores = scores_of(tried, backend)["validation"]
        except DivergedError as error:
            outcome = f"diverged at step {error.step}"
        else:
            outcome = _spelled(scores)
        trials.append({"set": overrides, "scores": scores})
        console.line(f"trial {len(trials)} {' '.join(overrides)}: {outcome}")
        return (scores[metric] if scores else math.nan) * (1 if metric in LOWER_IS_BETTER else -1)

    best = search(settings, arguments.trials or TRIALS, cost_of, source.request.seed)
    if best is None:
        raise DslcError(f"--search: no trial has a finite {metric}; try other values")
    console.line(f"best {metric} with {' '.join(best)}")
    return _with(arguments, best), {"search": {"metric": metric, "best": best, "trials": trials}}


def _check_settings(settings: Sequence[Setting], metric: str, arguments: Arguments) -> None:
    """A value that the spec refuses is found before any is tried."""
    for index, each in enumerate(settings):
        if each.path in (other.path for other in settings[:index]):
            raise DslcError(f"--search names {each.path} twice; list its values together")
        if each.path.startswith((*_SCORED_ROWS, "training.metrics", "training.early_stopping.m")):
            raise DslcError(f"--search {each.path}: scores would not compare; use --set")
        if metric == "loss" and each.path.startswith(_UNITS_OF_LOSS):
            raise DslcError(f"--search {each.path}: losses would not compare; add training.metrics")
        for override in each.overrides:
            source_of(_with(arguments, [override]))


def _trainable(arguments: Arguments) -> SpecSource:
    source = source_of(arguments)
    if not (isinstance(source, SpecSource) and source.spec.training):
        raise DslcError(f"{arguments.path} has no `training`, which --folds and --search need")
    return source


def _with(arguments: Arguments, overrides: Sequence[str]) -> Arguments:
    return replace(arguments, set=[*(arguments.set or ()), *overrides])


def _spelled(scores: Scores) -> str:
    return " ".join(f"{name} {score:g}" for name, score in scores.items())
