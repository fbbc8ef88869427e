"""What the placeholders in a routine's template stand for.

`${T}` and its kin are in `Routine.placeholders`. `{{ x[lane] }}` is a list, with an item for each
lane. `${native}` is one of the processor's instructions, where the compiler would not find it.
"""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from string import Template

from dslc.targets.c.native import native_form
from dslc.targets.c.types import Type, c_type, literal
from dslc.targets.c.values import converted
from dslc.targets.infix import SIGNS
from dslc_runtime.cpu.native.series import SERIES
from dslc_runtime.execution.hashing import FRACTION_BITS, MIX_ROUNDS

GROUP_BYTES = 16  # shuffles that stay inside groups of this size are the fast ones


@dataclass(frozen=True)
class Routine:
    name: str
    function: str  # the name without its shape and its types
    kind: Type
    sources: tuple[Type, ...]  # what it casts from
    rows: int  # of a tile
    columns: int
    dot: str | None  # what a tile multiplies words by

    @property
    def tags(self) -> set[str]:
        tags = {"vector" if self.kind.is_vector else "scalar", *_tags(self.kind)}
        tags |= {f"from_{tag}" for source in self.sources for tag in _tags(source)}
        groups = self.kind.width * self.kind.lane_bytes / GROUP_BYTES
        tags |= {"one_group"} if groups == 1 else set()
        return tags | {"in_groups"} if groups >= 1 else tags

    def placeholders(self) -> dict[str, object]:
        kind = self.kind
        first, last = (self.sources or [kind])[0], (self.sources or [kind])[-1]
        bits, half = 8 * kind.lane_bytes, replace(kind, width=kind.width // 2)
        return {
            "name": self.name,
            "function": self.function,
            "native": native_form(self.function, kind, first),
            "T": kind,  # in names
            "V": kind.declaration,
            "E": kind.lane,
            "W": kind.width,
            "xW": f"x{kind.width}" * kind.is_vector,
            "bytes": kind.width * kind.lane_bytes,
            "scalar": kind.scalar,
            "half": half,  # as many lanes
            "half_declaration": half.declaration,
            "sign": SIGNS.get(self.function),
            "folded": self.function.removeprefix("fold_"),
            # What makes bools of a comparison.
            "test": f"mask_{kind.of(f'int{bits}')}" * (kind.is_vector and bits != 32),
            "int": kind.of(f"int{bits}"),  # as wide as its lanes
            "U": kind.of("uint32" if kind.kind == "half" else f"uint{bits}").declaration,
            "float": kind.of("float32").declaration,
            "source": first.scalar,
            # Clang compares bytes into plain chars, which are unsigned on Arm.
            "signed_source": first.of(f"int{8 * first.dtype.itemsize}").declaration,
            "S": first.declaration,
            "from": "".join(f"_from_{source.scalar}" for source in self.sources),
            "by": f"_by_{self.dot}" * bool(self.dot),
            "fma": self.dot or "fma",
            **_operand("left", first, kind),
            **_operand("right", last, kind),
            "rows": self.rows,
            "columns": self.columns,
            "tile": f"{self.rows}x{self.columns}_{kind}",
            **_transposing(kind),
            **(_constants(kind) if kind.kind == "float" else {}),
            "mix_rounds": "\n    ".join(f"x = (x ^ x >> {a}) * {b:#x}u;" for a, b in MIX_ROUNDS),
            "random_bits": FRACTION_BITS,
        }


def fill(template: str, routine: Routine) -> str:
    def each_lane(match: re.Match[str]) -> str:
        return _listed(re.sub(r"\blane\b", str(n), match[1]) for n in range(routine.kind.width))

    text = Template(template).substitute(routine.placeholders())
    return re.sub(r"\{\{ (.*?) \}\}", each_lane, re.sub(r"(?m)^ +\n|^ +(?=#)", "", text))


def _tags(kind: Type) -> set[str]:
    is_narrow = kind.kind == "integer" and kind.lane_bytes < 4
    return {kind.kind, str(kind.scalar), "signed" * (kind.dtype.kind == "i"), "narrow" * is_narrow}


def _listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def _operand(side: str, source: Type, kind: Type) -> dict[str, object]:
    """How a product reads one of its operands. A bool in memory is a byte that is 0 or 1."""
    source = source.of("uint8") if source.kind == "bool" else source
    return {
        side: source,
        f"{side}_element": c_type(source.dtype),
        f"{side}_cast": converted("", source, kind).removesuffix("()"),
        f"{side}_scalar_cast": converted("", source.scalar, kind.scalar).removesuffix("()"),
    }


def _transposing(kind: Type) -> dict[str, object]:
    """The lanes that interleave the low halves of two vectors' groups, and the high halves."""
    group, width = GROUP_BYTES // kind.lane_bytes, kind.width
    low = [n // group * group + n % group // 2 + n % 2 * width for n in range(width)]
    return {"group": group, "low": _listed(low), "high": _listed(n + group // 2 for n in low)}


def _constants(kind: Type) -> dict[str, object]:
    series = SERIES[kind.dtype.name]
    numbers = {
        "ln2": [math.log(2)],
        "ln2_high": series.ln2[:1],
        "ln2_low": series.ln2[1:],
        "log2_e": [1 / math.log(2)],
        "sqrt_half": [math.sqrt(0.5)],
        "least_normal": [2.0 ** (1 - series.bias)],
        "exp_series": series.exp,
        "exp2_series": series.exp2,
        "log_series": series.log,
        "erf_near": series.erf_near,
        "erf_far": series.erf_far,
        "erf_limit": [series.erf_limit],
    }
    return {
        **{name: _listed(literal(x, kind.dtype) for x in some) for name, some in numbers.items()},
        "fraction_bits": series.fraction_bits,
        "bias": series.bias,
        "f": "f" * (kind.dtype == "float32"),  # what ends the names of libm's functions
        "F": "F" * (kind.dtype == "float32"),
    }
