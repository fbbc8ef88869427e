"""Predicting on any number of rows."""

import numpy as np

from dslc_runtime import names
from dslc_runtime.data import Split
from dslc_runtime.engine import Array, Engine, KernelTime
from dslc_runtime.feeding import batch_sizes, bind_split, check_indices
from dslc_runtime.plan import ModelPlan


def predict(engine: Engine, plan: ModelPlan, given: Split) -> dict[str, Array]:
    """Each output by name. The engine must hold the weights."""
    rows = _bind(engine, plan, given)
    sizes = batch_sizes(rows, plan.batch)
    engine.prepare(*programs(plan, len(given)))
    batches = []
    for start in range(0, rows, sizes[0]):
        engine.write(names.FIRST_ROW, np.array(start, np.int64))
        batches.append(engine.run(names.predict_program(min(sizes[0], rows - start))))

    outputs = {}
    for name in plan.outputs:
        parts = [batch[names.output(name)] for batch in batches]
        if plan.row_axes is None:
            outputs[name] = np.concatenate(np.atleast_1d(*parts)) if parts[1:] else parts[0]
        elif (axis := plan.row_axes[name]) is None:
            outputs[name] = parts[0]
        else:
            padded = np.concatenate(parts, axis)
            real = padded.shape[axis] * len(given) // rows
            outputs[name] = padded[(slice(None),) * axis + (slice(real),)]
    return outputs


def programs(plan: ModelPlan, rows: int) -> list[str]:
    """Those that predict on this many rows."""
    return [names.predict_program(size) for size in batch_sizes(_padded(plan, rows), plan.batch)]


def profile_prediction(engine: Engine, plan: ModelPlan, given: Split) -> list[KernelTime]:
    _bind(engine, plan, given)
    engine.write(names.FIRST_ROW, np.array(0, np.int64))
    return engine.profile(programs(plan, len(given))[0])


def _bind(engine: Engine, plan: ModelPlan, given: Split) -> int:
    check_indices(given, plan.index_limits)
    rows = np.pad(given.rows, (0, _padded(plan, len(given)) - len(given)), mode="edge")
    bind_split(engine, names.GIVEN, Split(given.entries, rows))
    return len(rows)


def _padded(plan: ModelPlan, rows: int) -> int:
    """Independent rows are padded to whole batches, so that one program serves every input."""
    return rows + -rows % plan.batch if plan.row_axes is not None and plan.batch else rows
