"""Reading weights, and checking that they fit a model."""

import logging
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError
from dslc_runtime.files import read_tensors
from dslc_runtime.plan import Tensor

MOST_NAMES_SHOWN = 20


def read_weights(path: Path) -> dict[str, Array]:
    return read_tensors(path, "name a whole weights file, or copy this one again")


def fit_weights(
    found: Mapping[str, Array],
    expected: Mapping[str, Tensor],
    aliases: Mapping[str, str],
    source: Path,
    skipped: Collection[str] = (),
) -> dict[str, Array]:
    """The expected tensors that are not `skipped`, in the model's dtypes.

    A shared tensor may come under any of its `aliases`, as in PyTorch's `state_dict()`.
    """
    copies: dict[str, list[Array]] = {}
    for name, values in found.items():
        copies.setdefault(aliases.get(name, name), []).append(values)
    found = {name: each[-1] for name, each in copies.items()}
    wanted = {name: tensor for name, tensor in expected.items() if name not in skipped}
    faults = [fault for name, tensor in wanted.items() if (fault := _fault(name, tensor, found))]
    faults += [
        f"the model shares {name!r}, but the file has different values under its several names"
        for name in dict.fromkeys(aliases.values())
        if name in wanted and not _agree(copies.get(name, ()))
    ]
    unused = _listed([name for name in found if name not in expected and name[:1] != "@"], ", ")
    if faults:
        also = f"\n  it has tensors that the model lacks: {unused}" if unused else ""
        lines = _listed(faults, "\n  ")
        raise DslcError(
            f"{source} does not fit the model:\n  {lines}{also}\n"
            "match the layers' names and sizes, or list those layers in model.weights.skip"
        )
    if unused:
        logging.getLogger("dslc").warning("%s: the model does not use %s", source, unused)
    return {
        name: np.asarray(found[name], tensor.dtype, order="C") for name, tensor in wanted.items()
    }


def as_state_dict(weights: Mapping[str, Array], aliases: Mapping[str, str]) -> dict[str, Array]:
    """With a shared tensor under each of its names, as PyTorch lists it."""
    return {**weights, **{alias: weights[name] for alias, name in aliases.items()}}


def _agree(copies: Sequence[Array]) -> bool:
    return all(copy.tobytes() == copies[0].tobytes() for copy in copies[1:])


def _fault(name: str, tensor: Tensor, found: Mapping[str, Array]) -> str | None:
    if name not in found:
        return f"{name!r} is missing"
    if found[name].shape != tensor.shape:
        return f"{name!r} is {list(found[name].shape)}, but the model needs {list(tensor.shape)}"
    return None


def _listed(items: list[str], separator: str) -> str:
    hidden = len(items) - MOST_NAMES_SHOWN
    return separator.join(items[:MOST_NAMES_SHOWN] + [f"and {hidden} more"] * (hidden > 0))
