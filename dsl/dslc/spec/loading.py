"""From a file or a dict to a `Spec`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dslc.options import Problem
from dslc.spec import v0_lowering, v1
from dslc.spec.document import Document
from dslc.spec.spec import Spec

_READERS = {0: v0_lowering.read, 1: v1.read}


def load_spec(
    source: str | os.PathLike[str] | Mapping[str, Any], overrides: Sequence[str] = ()
) -> Spec:
    """Read and check a spec. Each override is `a.b=VALUE`, as for `--set`."""
    if isinstance(source, Mapping):
        document = Document.of(source, overrides)
    else:
        document = Document.read(Path(source), overrides)
    version = document.root.get("schema_version")
    if type(version) is not int or version not in _READERS:
        fault = "this key is required" if version is None else f"{version!r:.40} is not known"
        message = f"{fault}; this dslc reads version 1, and Frame's version 0"
        raise document.error([Problem(("schema_version",), message)])
    return _READERS[version](document)
