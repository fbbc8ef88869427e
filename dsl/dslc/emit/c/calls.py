"""What predict.c and train.c share: model.h's functions, as the commands' fixed code calls them."""

from collections.abc import Iterator, Sequence

from dslc.emit.c import syntax
from dslc.emit.c.header import dtype_code
from dslc.emit.c.interface import Function, Interface
from dslc.emit.c.signatures import condition, memory_macro, sizes_taken
from dslc.emit.c.syntax import INDENT, ArrayOf, Code
from dslc.sizes import Symbolic
from dslc.targets.c import c_size
from dslc_runtime import names
from dslc_runtime.data.target import Target


def print_adapters(interface: Interface, functions: Sequence[Function]) -> list[str]:
    loading = (
        "static int load(void *weights, const void *file, size_t bytes, const char **culprit) {\n"
        f"{INDENT}return {interface.named('load_weights')}(weights, file, bytes, culprit);\n}}"
    )
    adapters = (write(interface, each) for each in functions for write in (_calling, _describing))
    return [*map("\n".join, adapters), loading]


def _calling(interface: Interface, function: Function) -> Iterator[str]:
    arguments = ["a->weights"] + ["a->training"] * (function.kind != "predict")
    arguments += ["a->gradients"] * (function.kind == "gradient")
    arguments += [f"a->inputs[{n}]" for n in range(len(function.inputs))]
    arguments += [f"a->outputs[{n}].data" for n in range(len(function.outputs))]
    places = map(function.sizes.index, function.size_parameters)
    arguments += [f"(ptrdiff_t)a->sizes[{n}]" for n in places]
    arguments += ["a->first_row"] * (function.kind == "evaluate")
    arguments += ["a->memory.data", "a->memory.bytes", "&team"]
    yield f"static int run_{function.name}(const Arguments *a, Thread thread) {{"
    team = "{thread.index, thread.size, thread.barrier, NULL}"
    yield f"{INDENT}{interface.named('team')} team = {team};"
    yield syntax.call(f"return {interface.named(function.name)}", arguments, indent=INDENT)
    yield "}"


def _describing(interface: Interface, function: Function) -> Iterator[str]:
    declared = ["const int64_t *sizes", "int threads", "Tensor *outputs"]
    yield syntax.call(f"static size_t describe_{function.name}", declared, " {")
    values = ", ".join(f"{size} = sizes[{n}]" for n, size in enumerate(function.sizes))
    yield f"{INDENT}const int64_t {values};"
    yield f"{INDENT}(void){names.ROWS}, (void)threads, (void)outputs;"
    for variant in function.variants:
        yield f"{INDENT}if ({condition(function, variant)}) {{"
        for n, kind in enumerate(function.output_types(variant).values()):
            shape = [Code(c_size(size)) for size in kind.shape]
            tensor = (dtype_code(kind.dtype), len(shape), shape, None)
            yield syntax.initializer(tensor, f"outputs[{n}] = (Tensor)", 2 * INDENT) + ";"
        yield f"{2 * INDENT}return {memory_macro(interface, function)};"
        yield f"{INDENT}}}"
    yield f"{INDENT}return 0;\n}}"


def function_fields(function: Function) -> dict[str, object]:
    limits = [
        f"{each.user} takes {each.entry!r} "
        + ("within the length of an axis" if each.growth else f"from 0 to {each.limit - 1}")
        for each in function.index_limits
    ]
    return {
        "call": Code(f"run_{function.name}"),
        "describe": Code(f"describe_{function.name}"),
        "size_count": len(function.sizes),
        "output_count": len(function.outputs),
        "sizes_taken": sizes_taken(function),
        "indices_taken": "; ".join(limits) or None,
    }


def form_fields(function: Function, entry: str, any_values: bool = False) -> dict[str, object]:
    given = function.inputs[entry]
    shape = [
        -function.sizes.index(str(n)) if isinstance(n, Symbolic) else n for n in given.row_shape
    ]
    plain_limits = (
        each
        for each in function.index_limits
        if each.entry == entry and each.row is None and each.columns is None
        if not (each.from_end or each.growth)
    )
    tightest = min(plain_limits, key=lambda each: each.limit, default=None)
    return {
        "dtype": dtype_code(given.type.dtype),
        "batched": given.batched,
        "rank": len(shape),
        "shape": ArrayOf("int64_t", shape),
        "any_values": any_values,
        "end": tightest and tightest.limit,
        "reader": tightest and tightest.user,
    }


def counted(kind: str, name: str, count: str, items: Sequence[object]) -> dict[str, object]:
    """The two members that hold a list."""
    return {name: ArrayOf(kind, items), count: len(items)}


def target_fields(target: Target | None) -> dict[str, object]:
    if target is None:
        return {"kind": Code("NO_TARGET")}
    is_transformed = target.transform != "none"
    return {
        "kind": Code(target.kind.upper()),
        **counted("char *", "names", "name_count", target.names or ()),
        **counted("char *", "columns", "column_count", target.columns),
        "holds_probabilities": target.probabilities,
        "is_log1p": target.transform == "log1p",
        **counted("double", "mean", "scale_count", target.mean if is_transformed else ()),
        "deviation": ArrayOf("double", target.std if is_transformed else ()),
    }
