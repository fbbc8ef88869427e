"""What an exported file says of its data, beside the graph."""

import json
from collections.abc import Mapping
from dataclasses import replace

from dslc_runtime.data import Preprocessing
from dslc_runtime.errors import DslcError

PREPROCESSING = "dslc.preprocessing"


def describe(preprocessing: Preprocessing) -> dict[str, str]:
    """Each value is JSON. Scaling is left out, since the graph does that."""
    inputs = {name: replace(x, mean=None, scale=None) for name, x in preprocessing.inputs.items()}
    target = preprocessing.target and replace(preprocessing.target, transform="none")
    facts = {
        "class_names": preprocessing.class_names,
        "categories": preprocessing.categories(),
        "alphabet": preprocessing.alphabet,
        PREPROCESSING: replace(preprocessing, inputs=inputs, target=target).to_json(),
    }
    return {key: json.dumps(fact, ensure_ascii=False) for key, fact in facts.items() if fact}


def stored_preprocessing(metadata: Mapping[str, str]) -> Preprocessing | None:
    """How to read tables, images and text for a file that dslc exported."""
    if PREPROCESSING not in metadata:
        return None
    try:
        return Preprocessing.from_json(json.loads(metadata[PREPROCESSING]))
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
        raise DslcError(f"the metadata {PREPROCESSING!r} is damaged; export it again") from None
