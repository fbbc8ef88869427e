"""The defaults of a spec that depend on what kind of data it has, for a run's spec.json."""

from typing import Any

from dslc.spec import Spec
from dslc_runtime.data import Preprocessing
from dslc_runtime.data.request import TARGET
from dslc_runtime.data.sources import may_be_table
from dslc_runtime.problems import JsonPath


def data_defaults(spec: Spec, preprocessing: Preprocessing) -> dict[JsonPath, Any]:
    settled: dict[JsonPath, Any] = {}
    prepared, target = preprocessing.inputs, preprocessing.target
    for index, each in enumerate(spec.inputs):
        declared = prepared[each.name].declared
        settled["inputs", index, "dtype"] = declared.dtype
        if each.normalize is None:
            is_scaled = prepared[each.name].columns and declared.holds_floats
            settled["inputs", index, "normalize"] = "standard" if is_scaled else "none"
    if spec.data and target and target.kind == "values":
        settled["data", "target_transform"] = spec.data.target_transform or target.transform
    if spec.data and preprocessing.table and may_be_table(spec.data.train):
        columns = {
            name: [column.name for column in each.columns] for name, each in prepared.items()
        }
        columns |= {TARGET: list(target.columns)} if target else {}
        settled["data", "columns"] = columns | (spec.data.columns or {})
        settled["data", "missing"] = list(spec.data.to_runtime().missing)
    return settled
