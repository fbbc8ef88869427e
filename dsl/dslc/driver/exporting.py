"""`--export`: a model and its preprocessing, as one ONNX file."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from dslc.driver.inference import Inference
from dslc.driver.source import Source
from dslc.ir import Graph, Node, layer_scope, ops
from dslc.nn.network import Mode
from dslc.onnx.export import Export, OpenSize, check_export, export_graph, exportable
from dslc.onnx.export.checking import Trial
from dslc.onnx.metadata import describe
from dslc.sizes import Variant, specialize
from dslc.sizes.guards import Guard
from dslc_runtime import names
from dslc_runtime.data import Preprocessing
from dslc_runtime.data.column import Column
from dslc_runtime.data.request import BATCH
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError, listed
from dslc_runtime.storage.files import write_atomically

CHECKED_SIZES = ((1, 1), (3, 16), (2, 37))  # the rows, and every other open size
MOST_TRIALS = 3

_Whole = tuple[dict[str, Node], Graph]  # with every input, of which it may use only the shape


def export_onnx(source: Source, out: Path) -> None:
    """The batch stays free, as do the sizes that nothing has fixed."""
    if out.suffix.lower() != ".onnx":
        raise DslcError(f"--out {out}: an export's name ends in .onnx")
    model = source.bind()
    if model.preprocessing.scales_by_series:
        raise DslcError(
            "this model scales each series by its own values, and an ONNX file's inputs do not "
            'name the series; use --emit, or train with "scale_by_group": false in `data`'
        )
    if model.mixed_precision:
        logging.getLogger("dslc").warning(
            "the export leaves out mixed_precision: it is all float32"
        )
    weights = model.read_weights()
    if twice := [name for name in (*model.inputs, *model.outputs) if name in weights]:
        raise DslcError(
            f"{listed(twice)} also names a parameter, and ONNX has one set of names for both; "
            "rename that input or layer"
        )
    example = dict(model.call(model.typical_rows).sizes)
    general = specialize(partial(_whole_graph, model), example)
    fixed = {name for guard in general.guards if guard.fixes_a_size for name in guard.names}
    if needed := [name for name, symbol in model.symbols.items() if symbol in fixed]:
        raise DslcError(
            f"a layer needs {listed(needed)} as a plain number, so an export cannot leave that "
            "open; fix it with --dim NAME=N"
        )
    if names.ROWS in fixed and model.takes_rows:
        message = "this model's graph depends on the size of its batch, so the export takes %d rows"
        logging.getLogger("dslc").warning(message, model.typical_rows)

    inputs, graph = general.value
    sizes = _open_sizes(model)
    guards = _conditions(general.guards, sizes)
    export = Export(
        model.network.name, inputs, weights, describe(model.preprocessing), sizes, guards
    )
    content = export_graph(export, graph).SerializeToString()
    check_export(content, [_trials(model, weights, x) for x in _checked_sizes(general, example)])
    write_atomically(out, content)


def _open_sizes(model: Inference) -> dict[str, OpenSize]:
    sizes = {model.symbols[name]: OpenSize(name, *at[0]) for name, at in model.open_axes.items()}
    batched = [port.name for port in model.ports if port.batched]
    return sizes | ({names.ROWS: OpenSize(BATCH, batched[0], 0)} if batched else {})


def _conditions(guards: Sequence[Guard], sizes: Mapping[str, OpenSize]) -> dict[str, Guard]:
    """Those that the inputs' shapes do not state, by what to say if one fails."""

    def in_own_words(word: re.Match[str]) -> str:
        return sizes[word[0]].name if word[0] in sizes else word[0]

    return {
        "this model needs " + re.sub(r"\w+", in_own_words, str(guard)): guard
        for guard in guards
        if not (guard.fixes_a_size or guard.always_holds or guard.is_capacity)
        and guard.names <= sizes.keys()
    }


def _checked_sizes(general: Variant[_Whole], example: dict[str, int]) -> list[dict[str, int]]:
    """A few that the file takes, smaller than the example if possible."""

    def taken(rows: int, others: int) -> dict[str, int]:
        every = dict.fromkeys(example, others) | {names.ROWS: rows}
        choices = (every, every | {names.ROWS: example[names.ROWS]}, example | {names.ROWS: rows})
        return next((sizes for sizes in choices if general.covers(sizes)), example)

    chosen = (taken(*pair) for pair in CHECKED_SIZES)
    return list({tuple(sizes.values()): sizes for sizes in chosen}.values())


def _whole_graph(model: Inference) -> _Whole:
    """Under `specialize`: from inputs in the data's own units to outputs in the target's."""
    preprocessing, rows = model.preprocessing, model.symbolic_rows()
    inputs, seen, raw = {}, {}, {}
    for port in model.symbolic_ports():
        with layer_scope(port.name):
            x = ops.input(port.name, port.shape_for(rows), preprocessing.predict_dtype(port.name))
            inputs[port.name] = x
            x = _gaps_filled(x, preprocessing.inputs[port.name].columns)
            if scaling := preprocessing.scaling(port.name):
                x = raw[port.name] = ops.cast(x, np.result_type(x.dtype, port.dtype))
                x = (x - ops.constant(scaling.mean, x.dtype)) * ops.constant(scaling.scale, x.dtype)
            seen[port.name] = ops.cast(x, port.dtype)
    values = model.network.forward(seen, Mode(), raw=raw, wanted=model.outputs).values
    first, *others = model.outputs
    with layer_scope(first):
        restored = _in_own_units(values[first], preprocessing)
    return inputs, exportable(Graph({first: restored} | {name: values[name] for name in others}))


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
    is_flag = [x.flagged and place == 1 for x in columns for place in range(x.features)]
    if any(is_flag):  # a gap in the number before it sets a flag
        before = ops.pad(x, [(1, -1)])
        is_known &= ops.equal(before, before) | ~ops.constant(is_flag, np.bool_)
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


def _trials(
    model: Inference, weights: Mapping[str, Array], sizes: Mapping[str, int]
) -> Iterator[Trial]:
    """The graph is built again on plain numbers, so that a wrong symbol shows."""
    random = np.random.default_rng(list(sizes.values()))
    declared, graph = specialize(partial(_whole_graph, model), sizes, fixed=True).value
    for _ in range(MOST_TRIALS):
        inputs = {name: _sample(model, name, x, sizes, random) for name, x in declared.items()}
        yield inputs, ops.evaluate(graph, {**weights, **inputs})


def _sample(
    model: Inference, name: str, x: Node, sizes: Mapping[str, int], random: np.random.Generator
) -> Array:
    """Made-up values that the model takes: valid indices, or numbers of the usual size."""
    shape, dtype = x.shape, x.dtype
    limits = [limit.at(sizes).limit for limit in model.plan.index_limits if limit.entry == name]
    if limits or dtype.kind != "f":
        return random.integers(0, min(limits, default=2), shape).astype(dtype)
    values = random.uniform(0, 1, shape)  # logarithms and divisions take these
    scaling = model.preprocessing.scaling(name)
    if scaling:
        values = values / np.where(scaling.scale, scaling.scale, 1) + scaling.mean
    return np.asarray(values, dtype)
