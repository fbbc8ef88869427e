"""A model's `mixed_precision`."""

import logging
from functools import cache

from dslc.backends import Backend
from dslc.ir import Graph
from dslc.passes.mixed_precision import round_products
from dslc_runtime.cluster import world
from dslc_runtime.errors import DslcError


def in_precision(program: Graph, mixed_precision: str | None) -> Graph:
    return round_products(program) if mixed_precision else program


def check_precision(backend: Backend, mixed_precision: str | None) -> None:
    if mixed_precision and not backend.keeps_rounding:
        raise DslcError(
            f"the {backend.name} backend does not round as mixed_precision asks; "
            "use another, or --set model.mixed_precision=null"
        )
    warn_if_no_faster(backend, mixed_precision)


def warn_if_no_faster(backend: Backend, mixed_precision: str | None) -> None:
    if mixed_precision and world().leads and (reason := backend.why_bfloat16_is_slow()):
        _warn_once(f"{reason}, so mixed_precision gives the same rounding but brings no speed")


@cache
def _warn_once(message: str) -> None:
    logging.getLogger("dslc").warning(message)
