"""What a reader must know so as not to be misled by a run's scores."""

from collections.abc import Mapping

from dslc_runtime.plan import TrainingPlan
from dslc_runtime.training.evaluation import Evaluation
from dslc_runtime.training.metrics import ClassTally


def score_notes(
    plan: TrainingPlan, evaluations: Mapping[str, Evaluation], class_names: list[str] | None
) -> list[str]:
    if "f1" not in (*plan.metrics, plan.monitor) or class_names is None:
        return []
    for split, each in reversed(list(evaluations.items())):
        if isinstance(tally := each.tally, ClassTally) and tally.f1_is_optimistic:
            rare, common = class_names
            return [
                f"f1 takes {common!r} as the positive class, which is the commoner one: on {split} "
                f"it scores {tally.f1_of(1):.3g}, but {rare!r} scores {tally.f1_of(0):.3g}; "
                "the metric macro_f1 is the mean of both"
            ]
    return []
