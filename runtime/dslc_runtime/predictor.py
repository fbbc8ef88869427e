"""Predicting on any number of rows."""

import math
from collections.abc import Iterator

import numpy as np

from dslc_runtime import names
from dslc_runtime.data import Split
from dslc_runtime.data.feeding import batch_sizes, check_indices, hand_over, hand_over_scaling
from dslc_runtime.engine import Array, Call, Engine, KernelTime
from dslc_runtime.plan import ModelPlan


def predict(engine: Engine, plan: ModelPlan, given: Split) -> dict[str, Array]:
    """Each output by name. The engine must hold the weights."""
    outputs: dict[str, Array] = {}
    if plan.row_axes is None:
        results = [engine.run(call) for call, _, _ in _fed_calls(engine, plan, given)]
        for name in plan.outputs:
            parts = [each[names.output(name)] for each in results]
            outputs[name] = np.concatenate(np.atleast_1d(*parts)) if parts[1:] else parts[0]
        return outputs

    for call, start, size in _fed_calls(engine, plan, given):
        batch = engine.run(call)
        for name in plan.outputs:
            part, place = batch[names.output(name)], plan.row_axes[name]
            if place is None or size == len(given):
                outputs.setdefault(name, part)
                continue
            if start == 0:
                shape = list(part.shape)
                shape[place[0]] = shape[place[0]] // size * len(given)
                outputs[name] = np.empty(shape, part.dtype)
            target = _rows_first(outputs[name], *place, len(given))[start : start + size]
            target[...] = _rows_first(part, *place, size)[: len(target)]
    return outputs


def _rows_first(values: Array, axis: int, outer: int, rows: int) -> Array:
    """A view whose first axis is the row."""
    before = math.prod(values.shape[:axis]) * outer
    return values.reshape(before, rows, values.size // max(before * rows, 1)).swapaxes(0, 1)


def profile_prediction(engine: Engine, plan: ModelPlan, given: Split) -> list[KernelTime]:
    return engine.profile(next(_fed_calls(engine, plan, given))[0])


def _fed_calls(engine: Engine, plan: ModelPlan, given: Split) -> Iterator[tuple[Call, int, int]]:
    """Hands each batch over in turn: its call, first row and size. No other rows are expanded."""
    rows = len(given)
    if plan.row_axes is not None and plan.batch and rows > 1 and not engine.takes_sizes:
        rows += -rows % plan.batch  # so that one program serves every input
    size, last = (batch_sizes(rows, plan.batch)[end] for end in (0, -1))
    open_sizes = {
        name: given.entries[entry].shape[axis]
        for name, ((entry, axis), *_) in plan.open_sizes.items()
    }
    least = {names.ROWS: last, **open_sizes}
    check_indices(given, [limit.at(least) for limit in plan.index_limits])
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
        count = min(size, rows - start)
        yield names.predict_program(count, open_sizes), start, count
