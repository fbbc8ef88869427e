"""The parameters and the conditions of model.h's functions, as C."""

from dslc.emit.c.interface import Function, Interface
from dslc.kernels.program import Program
from dslc.sizes import Variant
from dslc.sizes import polynomials as poly
from dslc.sizes.expression import of_terms
from dslc.sizes.guards import Guard
from dslc.targets.c import c_size, c_type


def parameters(interface: Interface, function: Function) -> dict[str, str]:
    """Each one's declaration, by its name."""
    reads_only = "const " * (function.kind in ("predict", "evaluate"))
    kinds = {"weights": f"{reads_only}{interface.named('weights')} *"}
    if function.kind != "predict":
        kinds["training"] = f"{reads_only}{interface.named('training')} *"
    if function.kind == "gradient":
        kinds["gradients"] = f"{interface.named('weights')} *"
    kinds |= {x.identifier: f"const {c_type(x.type.dtype)} *" for x in function.inputs.values()}
    for name, kind in function.output_types(function.variants[0]).items():
        kinds[function.outputs[name]] = f"{c_type(kind.dtype)} *"
    kinds |= dict.fromkeys(function.size_parameters, "ptrdiff_t ")
    if function.kind == "evaluate":
        kinds["first_row"] = "int64_t "
    kinds |= {"memory": "void *", "memory_bytes": "size_t "}
    kinds["team"] = f"const {interface.named('team')} *"
    return {name: kind + name for name, kind in kinds.items()}


def memory_macro(interface: Interface, function: Function, threads: str = "threads") -> str:
    arguments = ", ".join([*function.size_parameters, threads])
    return f"{interface.macro(f'{function.name}_memory')}({arguments})"


def condition(function: Function, variant: Variant[Program]) -> str:
    return " && ".join(map(_comparison, function.guards(variant))) or "true"


def sizes_taken(function: Function) -> str:
    return ", or ".join(" and ".join(map(str, function.guards(each))) for each in function.variants)


def _comparison(guard: Guard) -> str:
    left = tuple(term for term in guard.size if term[1] > 0)
    sides = [c_size(of_terms(side)) for side in (left, poly.add(left, guard.size, -1))]
    if poly.is_constant(left):
        return f"{sides[1]} {guard.relation.replace('>', '<')} {sides[0]}"
    return f"{sides[0]} {guard.relation} {sides[1]}"
