"""What a finished run tells its user."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dslc_runtime.engine import Array


@dataclass(frozen=True)
class Result:
    name: str
    steps: int
    losses: list[tuple[int, float]]  # of the logged steps, each before its update
    final_loss: float  # of the last step, before its update
    metrics: dict[str, dict[str, float]]  # of each split
    seconds: dict[str, float]
    parameters: dict[str, float]  # the learnt scalars
    history: list[dict[str, float]]
    best_epoch: int | None  # whose weights early stopping kept
    out: Path | None
    predictions: Array | None  # of a version 0 spec

    def fields(self) -> dict[str, Any]:
        """As `--json` prints it."""
        fields = {**vars(self), "out": self.out and str(self.out)}
        del fields["history"], fields["predictions"]
        if self.predictions is not None:
            fields["predictions"] = self.predictions.reshape(-1).tolist()
        return fields

    def lines(self) -> list[str]:
        lines = [f"final_loss {self.final_loss:g}"]
        if self.predictions is not None:
            return [*lines, " ".join(["predictions =", *(f"{x:g}" for x in self.predictions.flat)])]
        if self.best_epoch is not None:
            lines.append(f"best_epoch {self.best_epoch}")
        for split, scores in self.metrics.items():
            lines.append(" ".join([split, *(f"{name} {x:g}" for name, x in scores.items())]))
        return lines + [f"parameter {name} {x:g}" for name, x in self.parameters.items()]
