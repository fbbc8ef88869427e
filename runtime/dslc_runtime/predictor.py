"""Predicting on any number of rows."""

from collections.abc import Iterator

import numpy as np

from dslc_runtime import names
from dslc_runtime.data import Split
from dslc_runtime.engine import Array, Engine, KernelTime
from dslc_runtime.feeding import batch_sizes, check_indices, hand_over, hand_over_scaling
from dslc_runtime.plan import ModelPlan


def predict(engine: Engine, plan: ModelPlan, given: Split) -> dict[str, Array]:
    """Each output by name. The engine must hold the weights."""
    rows = _padded(plan, len(given))
    batches = (engine.run(program) for program in _fed_programs(engine, plan, given))
    if plan.row_axes is None:
        results = list(batches)
        parts = {name: [each[names.output(name)] for each in results] for name in plan.outputs}
        return {
            name: np.concatenate(np.atleast_1d(*each)) if each[1:] else each[0]
            for name, each in parts.items()
        }

    count = rows // batch_sizes(rows, plan.batch)[0]
    outputs: dict[str, Array] = {}
    for number, batch in enumerate(batches):
        for name in plan.outputs:
            part, axis = batch[names.output(name)], plan.row_axes[name]
            if axis is None:
                outputs.setdefault(name, part)
                continue
            before, size = (slice(None),) * axis, part.shape[axis]
            if number == 0:
                real = size * count * len(given) // rows
                shape = (*part.shape[:axis], real, *part.shape[axis + 1 :])
                outputs[name] = np.empty(shape, part.dtype)
            place = outputs[name][(*before, slice(number * size, (number + 1) * size))]
            place[...] = part[(*before, slice(place.shape[axis]))]
    return outputs


def programs(plan: ModelPlan, rows: int) -> list[str]:
    """Those that predict on this many rows."""
    return [names.predict_program(size) for size in batch_sizes(_padded(plan, rows), plan.batch)]


def profile_prediction(engine: Engine, plan: ModelPlan, given: Split) -> list[KernelTime]:
    return engine.profile(next(_fed_programs(engine, plan, given)))


def _fed_programs(engine: Engine, plan: ModelPlan, given: Split) -> Iterator[str]:
    """Hands each batch over in turn, and names its program. No other rows are ever expanded."""
    check_indices(given, plan.index_limits)
    rows = _padded(plan, len(given))
    size = batch_sizes(rows, plan.batch)[0]
    places = np.arange(size)
    engine.write(names.rows(names.GIVEN), places)
    engine.write(names.FIRST_ROW, np.array(0, np.int64))
    for name, entry in given.entries.items():
        hand_over_scaling(engine, name, entry)
    for start in range(0, rows, size):
        batch = given.rows.take(start + places, mode="clip")
        for name, entry in given.entries.items():
            if entry.batched or start == 0:
                hand_over(engine, names.data(names.GIVEN, name), entry.take(batch))
        yield names.predict_program(min(size, rows - start))


def _padded(plan: ModelPlan, rows: int) -> int:
    """Independent rows are padded to whole batches, so that one program serves every input."""
    return rows + -rows % plan.batch if plan.row_axes is not None and plan.batch else rows
