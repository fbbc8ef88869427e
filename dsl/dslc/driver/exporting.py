"""`--export`: a model and its preprocessing, as one ONNX file."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from dslc.driver.inference import Inference
from dslc.driver.open_sizes import bind_example, bind_sizes, open_sizes
from dslc.driver.sources import Source
from dslc.ir import Graph, Node, layer_scope, ops
from dslc.nn.network import Mode, Port
from dslc.onnx.export import Export, check_export, export_graph, export_with_free_sizes
from dslc.onnx.export.checking import Trial
from dslc.onnx.metadata import describe
from dslc_runtime.data import Preprocessing
from dslc_runtime.data.column import Column
from dslc_runtime.data.request import BATCH
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError, listed
from dslc_runtime.storage.files import write_atomically

CHECKED_ROWS = (1, 3)
MOST_TRIALS = 3


def export_onnx(source: Source, out: Path) -> None:
    """The batch stays free, as do the sizes that nothing has fixed."""
    if out.suffix.lower() != ".onnx":
        raise DslcError(f"--out {out}: an export's name ends in .onnx")
    model, free = bind_example(source), open_sizes(source)
    if model.preprocessing.scales_by_series:
        raise DslcError(
            "this model scales each series by its own values, and an ONNX file's inputs do not "
            'name the series; use --emit, or train with "scale_by_group": false in `data`'
        )
    weights = model.read_weights()
    if twice := [name for name in (*model.inputs, *model.outputs) if name in weights]:
        raise DslcError(
            f"{listed(twice)} also names a parameter, and ONNX has one set of names for both; "
            "rename that input or layer"
        )
    export = Export(model.network.name, model.inputs, weights, describe(model.preprocessing))

    def build(sizes: Mapping[str, int]) -> Graph:
        bound = bind_sizes(source, {name: sizes[name] for name in free}) if free else model
        return whole_graph(bound, sizes[BATCH])

    proto = export_with_free_sizes(export, build, [BATCH, *free])
    checked = CHECKED_ROWS if model.takes_rows else CHECKED_ROWS[:1]
    if proto is None:
        model = source.bind()  # which says how to fix any size that is open
        message = "this model's graph depends on the size of its batch, so the export takes %d rows"
        logging.getLogger("dslc").warning(message, model.typical_rows)
        proto = export_graph(export, whole_graph(model, model.typical_rows))
        checked = (model.typical_rows,)
    content = proto.SerializeToString()
    del proto  # a second copy of the weights
    check_export(content, [_trials(model, weights, rows) for rows in checked])
    write_atomically(out, content)


def whole_graph(model: Inference, rows: int) -> Graph:
    """From inputs in the data's own units to outputs in the target's."""
    preprocessing = model.preprocessing
    seen, raw = {}, {}
    for port in model.ports:
        with layer_scope(port.name):
            x = ops.input(port.name, port.shape_for(rows), preprocessing.predict_dtype(port.name))
            x = _gaps_filled(x, preprocessing.inputs[port.name].columns)
            if scaling := preprocessing.scaling(port.name):
                x = raw[port.name] = ops.cast(x, np.result_type(x.dtype, port.dtype))
                x = (x - ops.constant(scaling.mean, x.dtype)) * ops.constant(scaling.scale, x.dtype)
            seen[port.name] = ops.cast(x, port.dtype)
    values = model.network.forward(seen, Mode(), raw=raw, wanted=model.outputs).values
    first, *others = model.outputs
    with layer_scope(first):
        restored = _in_own_units(values[first], preprocessing)
    return Graph({first: restored} | {name: values[name] for name in others})


def _gaps_filled(x: Node, columns: Sequence[Column]) -> Node:
    """NaN stands for a gap in a table. A category with no value is all zeros.

    A column that was constant in training keeps that value, whatever it holds.
    """
    if not columns or x.dtype.kind != "f":
        return x
    fills = [
        value
        for column in columns
        for value in column.fill or [int(bool(column.constant))] * column.features
    ]
    if len(fills) != x.shape[-1]:
        return x
    is_read = [each for column in columns for each in column.has_effect]
    is_known = ops.equal(x, x)
    if not all(is_read):
        is_known &= ops.constant(is_read, np.bool_)
    return ops.where(is_known, x, ops.constant(fills, x.dtype))


def _in_own_units(y: Node, preprocessing: Preprocessing) -> Node:
    target = preprocessing.target
    if target is None or target.transform == "none":
        return y
    if target.transform == "log1p":
        return ops.expm1(y)
    columns = ops.reshape(y, [-1, len(target.mean)])
    restored = columns * ops.constant(target.std, y.dtype) + ops.constant(target.mean, y.dtype)
    return ops.reshape(restored, y.shape)


def _trials(model: Inference, weights: Mapping[str, Array], rows: int) -> Iterator[Trial]:
    random, graph = np.random.default_rng(rows), whole_graph(model, rows)
    for _ in range(MOST_TRIALS):
        inputs = {port.name: _sample(model, port, rows, random) for port in model.ports}
        yield inputs, ops.evaluate(graph, {**weights, **inputs})


def _sample(model: Inference, port: Port, rows: int, random: np.random.Generator) -> Array:
    """Made-up values that the model takes: valid indices, or numbers of the usual size."""
    shape, dtype = port.shape_for(rows), model.preprocessing.predict_dtype(port.name)
    limits = [limit.limit for limit in model.index_limits if limit.entry == port.name]
    if limits or dtype.kind != "f":
        return random.integers(0, min(limits, default=2), shape).astype(dtype)
    values = random.uniform(0, 1, shape)  # logarithms and divisions take these
    scaling = model.preprocessing.scaling(port.name)
    if scaling:
        values = values / np.where(scaling.scale, scaling.scale, 1) + scaling.mean
    return np.asarray(values, dtype)
