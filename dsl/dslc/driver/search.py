"""`--search`: which values of some settings to try."""

import itertools
import json
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec

from dslc_runtime.errors import DslcError

TRIALS = 20
_NUMBER = r"\s*([+-]?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?|[+-]?\.\d+)\s*"
_LOGARITHMIC_RATIO = 10

Overrides = tuple[str, ...]  # each as `--set` takes it


@dataclass(frozen=True)
class Setting:
    path: str
    values: Sequence[str]  # as `--set` takes them; of a range, its ends
    is_range: bool = False

    @classmethod
    def parse(cls, text: str) -> "Setting":
        """`PATH=A,B,C`, `PATH=[A,B,C]` or `PATH=LOW..HIGH`."""
        path, _, values = (part.strip() for part in text.partition("="))
        if ends := re.fullmatch(rf"{_NUMBER}\.\.{_NUMBER}", values):
            if not -math.inf < float(ends[1]) < float(ends[2]) < math.inf:
                raise DslcError(f"--search {text}: a range goes from a lower number to a higher")
            return cls(path, ends.groups(), is_range=True)
        try:
            items = json.loads(f"[{values}]")
            is_one_list = len(items) == 1 and isinstance(items[0], list)
            listed = [json.dumps(each) for each in (items[0] if is_one_list else items)]
        except (ValueError, RecursionError):
            listed = [
                each.strip() for each in values.removeprefix("[").removesuffix("]").split(",")
            ]
        if not (path and all(listed) and len(set(listed)) > 1):
            raise DslcError(
                f"--search {text}: give several values or a range, as in "
                "model.batch=32,64 or optimizer.learning_rate=0.001..0.1"
            )
        return cls(path, list(dict.fromkeys(listed)))

    @property
    def overrides(self) -> list[str]:
        return [f"{self.path}={value}" for value in self.values]


def search(
    settings: Sequence[Setting], trials: int, cost_of: Callable[[Overrides], float], seed: int
) -> Overrides | None:
    """Those of the least cost, which is NaN for a failure. None if all of them fail.

    A grid that `trials` covers is tried whole. Otherwise Optuna learns where to look.
    """
    costs: dict[Overrides, float] = {}

    def remembered(overrides: Overrides) -> float:
        if overrides not in costs:
            costs[overrides] = cost_of(overrides)
        return costs[overrides]

    if math.prod(math.inf if each.is_range else len(each.values) for each in settings) <= trials:
        for overrides in itertools.product(*(each.overrides for each in settings)):
            remembered(overrides)
    else:
        _sample(settings, trials, remembered, seed)
    finished = (each for each, cost in costs.items() if math.isfinite(cost))
    return min(finished, key=costs.__getitem__, default=None)


def _sample(
    settings: Sequence[Setting], trials: int, cost_of: Callable[[Overrides], float], seed: int
) -> None:
    if find_spec("optuna") is None:
        raise DslcError(
            "a search of a range, or of more combinations than --trials, needs another package: "
            "pip install 'dslc[search]'"
        )
    import optuna

    def suggested(trial: optuna.Trial, setting: Setting) -> object:
        if not setting.is_range:
            return trial.suggest_categorical(setting.path, setting.values)
        low, high = map(float, setting.values)
        log = low > 0 and high >= _LOGARITHMIC_RATIO * low
        if all(end.lstrip("+-").isdigit() for end in setting.values):
            return trial.suggest_int(setting.path, int(low), int(high), log=log)
        short = float(f"{trial.suggest_float(setting.path, low, high, log=log):.4g}")
        return min(max(short, low), high)

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=min(10, max(2, trials // 3)))
    study = optuna.create_study(sampler=sampler)
    for _ in range(trials):
        trial = study.ask()
        cost = cost_of(tuple(f"{each.path}={suggested(trial, each)}" for each in settings))
        study.tell(trial, math.inf if math.isnan(cost) else cost)
