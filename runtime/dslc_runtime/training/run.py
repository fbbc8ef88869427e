"""A run from start to finish: resuming, checkpoints, signals, the final scores and its folder."""

import platform
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any

import numpy as np

from dslc_runtime import VERSION, names, run_folder
from dslc_runtime.cluster import world
from dslc_runtime.console import Console, Stopped
from dslc_runtime.data import Dataset
from dslc_runtime.data.request import SPLITS
from dslc_runtime.engine import Array, Engine
from dslc_runtime.errors import DslcError
from dslc_runtime.files import json_text, tensor_bytes
from dslc_runtime.plan import TrainingPlan
from dslc_runtime.run_folder import RunFolder
from dslc_runtime.training.evaluation import Evaluation
from dslc_runtime.training.progress import Progress
from dslc_runtime.training.result import Result
from dslc_runtime.training.resuming import require_same_run, require_same_scaling
from dslc_runtime.training.trainer import Trainer, next_multiple
from dslc_runtime.weights import as_state_dict

CHECKPOINT_SECONDS = 60.0  # where the spec sets no `checkpoint_every`
LAYER_PARTS = (".weight", ".bias")


class Run:
    """Every rank makes one. Only the leader has a folder, and it tells the others what it read."""

    def __init__(
        self,
        engine: Engine,
        name: str,
        plan: TrainingPlan,
        dataset: Dataset,
        weights: Mapping[str, Array],
        console: Console,
        draw: Callable[[], str | None] = lambda: None,
    ) -> None:
        self.name, self._plan, self._dataset = name, plan, dataset
        self.has_default_folder = plan.has_default_folder
        self._console, self._draw, self._cluster = console, draw, world()
        self.trainer = Trainer(engine, plan, dataset, weights, self._cluster, console.line)
        self.seconds = {"data": 0.0, "compile": 0.0}

    def train(self, folder: RunFolder | None = None, resume: bool = False) -> Result:
        with folder.held() if folder else nullcontext():
            return self._train(folder, resume)

    def _train(self, folder: RunFolder | None, resume: bool) -> Result:
        trainer = self.trainer
        is_new = folder is not None and not folder.has(run_folder.RUN)
        stored = self._open(folder, resume) if folder else None
        if stored := self._cluster.share(stored):
            trainer.restore(*stored)
            self._console.note(f"resuming from step {trainer.progress.step}")
        try:
            if folder and not stored:
                self._describe(folder)
            self._prepare(trainer.programs())
            self._take_steps(folder)
        except BaseException:
            if folder and is_new:
                folder.abandon()
            raise

        self._final_state = trainer.state()
        if folder:
            self._checkpoint(folder, self._final_state)
        trainer.keep_best()
        self._weights = trainer.weights()
        self._evaluations = self._evaluate()
        self._result = self._summarise(folder)
        if folder:
            self._write_outcome(folder)
        return self._result

    def save(self, folder: RunFolder) -> None:
        """Write the folder of a run that has finished."""
        with folder.held():
            folder.require_free()
            self._describe(folder)
            self._checkpoint(folder, self._final_state)
            self._write_outcome(folder)

    def final_programs(self) -> list[str]:
        """Those that score the trained model."""
        evaluator = self.trainer.evaluator
        return [program for split in self._dataset.splits for program in evaluator.programs(split)]

    @cached_property
    def _identity(self) -> dict[str, Any]:
        return {"spec": self._plan.spec, "data": self._dataset.fingerprint()}

    def _open(self, folder: RunFolder, resume: bool) -> tuple[Progress, dict[str, Array]] | None:
        """Check that the folder may be written, and read its checkpoint if there is one."""
        if not (resume and folder.has(run_folder.RUN)):
            folder.require_free()
        else:
            record = folder.read_record()
            require_same_run(record, self._identity, self._plan.unstated, folder.path)
            stored, current = folder.read_preprocessing(), self._dataset.preprocessing
            require_same_scaling(stored, current, folder.path)
            if record["finished"] or folder.has(run_folder.CHECKPOINT):
                state, record = folder.read_checkpoint()
                require_same_run(record, self._identity, self._plan.unstated, folder.path)
                progress = Progress.from_json(record["progress"])
                if progress.step > self.trainer.total_steps:
                    raise DslcError(
                        f"cannot resume {folder.path}: it has taken {progress.step} steps, "
                        f"and the spec now asks for only {self.trainer.total_steps}"
                    )
                return progress, state
        if resume:
            self._console.note(f"{folder.path} has no checkpoint yet; starting from step 0")
        return None

    def _prepare(self, programs: list[str]) -> None:
        began = time.perf_counter()
        self.trainer.engine.prepare(*programs)
        self.seconds["compile"] += time.perf_counter() - began

    def _take_steps(self, folder: RunFolder | None) -> None:
        trainer, every = self.trainer, self._plan.checkpoint_every
        saves = self._cluster.share(folder is not None)
        saved_at = time.monotonic()
        bar = self._console.progress(trainer.progress.step, trainer.total_steps)
        with _signals_held(saves) as signals, bar as show:
            while not trainer.done:
                due = next_multiple(trainer.progress.step, every or trainer.total_steps)
                trainer.advance(due)
                step = trainer.progress.step
                show(step, trainer.progress.final_loss)
                received = max(self._cluster.gather(max(signals, default=0)))
                overdue = not every and time.monotonic() - saved_at > CHECKPOINT_SECONDS
                if folder and (received or (not trainer.done and (step == due or overdue))):
                    self._checkpoint(folder, trainer.state())
                    saved_at = time.monotonic()
                if received:
                    self._cluster.gather(None)  # nobody leaves before the checkpoint is whole
                    where = f", and saved {folder.path}" if folder else ""
                    raise Stopped(f"stopped at step {step}{where}; --resume goes on", received)

    def _evaluate(self) -> dict[str, Evaluation]:
        evaluator = self.trainer.evaluator
        splits = [name for name in SPLITS if name in self._dataset.splits]
        self.trainer.bind_data()
        self._prepare(self.final_programs())
        return {split: evaluator.evaluate(split, self._plan.metrics) for split in splits}

    def _summarise(self, folder: RunFolder | None) -> Result:
        trainer, progress = self.trainer, self.trainer.progress
        predictions = None
        if self._plan.prints_predictions:
            _, results = next(trainer.evaluator.batches("train", slice(1)))
            predictions = results[names.PREDICTION]
        return Result(
            name=self.name,
            steps=progress.step,
            losses=progress.losses,
            final_loss=progress.final_loss,
            metrics={split: each.scores for split, each in self._evaluations.items()},
            seconds={**self.seconds, "train": trainer.seconds},
            parameters=_scalars(self._weights, self._plan.trained),
            history=progress.history,
            best_epoch=progress.best_epoch,
            out=folder.path if folder else None,
            predictions=predictions,
        )

    def _describe(self, folder: RunFolder, **outcome: Any) -> None:
        preprocessing = self._dataset.preprocessing
        versions = {"dslc": VERSION, "numpy": np.__version__, "python": platform.python_version()}
        folder.write_record(
            {
                "name": self.name,
                "finished": bool(outcome),
                **outcome,
                "versions": versions,
                "class_names": preprocessing.class_names,
                "preprocessing": preprocessing.to_json(),
                **self._identity,
            }
        )
        folder.write(run_folder.SPEC, json_text(self._plan.spec))

    def _checkpoint(self, folder: RunFolder, state: Mapping[str, Array]) -> None:
        folder.write_checkpoint(
            state, {"progress": self.trainer.progress.to_json(), **self._identity}
        )

    def _write_outcome(self, folder: RunFolder) -> None:
        from dslc_runtime.training.reporting import history_csv, report_html

        result, class_names = self._result, self._dataset.preprocessing.class_names
        folder.write(
            run_folder.WEIGHTS, tensor_bytes(as_state_dict(self._weights, self._plan.aliases))
        )
        folder.write(run_folder.HISTORY, history_csv(result.history))
        report = report_html(result, self._plan, self._evaluations, class_names, self._draw())
        folder.write(run_folder.REPORT, report)
        kept = ("steps", "final_loss", "best_epoch", "metrics", "parameters")
        self._describe(folder, **{key: getattr(result, key) for key in kept})


def _scalars(weights: Mapping[str, Array], trained: Sequence[str]) -> dict[str, float]:
    """The numbers that formulas learn, but not the bias of a layer that is one wide."""
    return {
        name: weights[name].item()
        for name in trained
        if weights[name].shape == () or (weights[name].size == 1 and not name.endswith(LAYER_PARTS))
    }


@contextmanager
def _signals_held(hold: bool) -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM, for the loop to act on between steps."""
    received: list[int] = []
    held = hold and threading.current_thread() is threading.main_thread()
    before = {
        number: signal.signal(number, lambda number, frame: received.append(number))
        for number in ((signal.SIGINT, signal.SIGTERM) if held else ())
    }
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
