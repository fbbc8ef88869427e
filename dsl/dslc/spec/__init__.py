"""The JSON front end: `load_spec` reads a spec, and `Model` binds it to sizes."""

from dslc.spec.loading import load_spec, read_spec
from dslc.spec.model import Model
from dslc.spec.schema import json_schema
from dslc.spec.spec import Spec, Weights

__all__ = ["Model", "Spec", "Weights", "json_schema", "load_spec", "read_spec"]
