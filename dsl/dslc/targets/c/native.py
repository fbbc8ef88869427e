"""Instructions that compilers do not find in portable vector code.

They are built-ins or assembly, because <immintrin.h> takes longer to compile than a kernel does.
"""

from dslc.targets.c.types import Type

_EXTENSIONS = {16: "__SSE2__", 32: "__AVX__", 64: "__AVX512F__"}
_CURRENT_ROUNDING = 4
_ARITHMETIC = {
    "fma": ("vfmadd", "a, b, c"),
    "sqrt": ("sqrt", "x"),
    "at_most": ("min", "limit, x"),
    "at_least": ("max", "limit, x"),
}


def _x86(instruction: str, kind: str = "v") -> str:
    return f'__asm__("{instruction} %2, %1, %0" : "+{kind}"(c) : "{kind}"(a), "{kind}"(b));'


def _arm(instruction: str, lanes: str) -> str:
    return f'__asm__("{instruction} %0.4s, %1.{lanes}, %2.{lanes}" : "+w"(c) : "w"(a), "w"(b));'


def _pair_sums(instruction: str, oldest: str, then: str) -> list[tuple[str, tuple[int, ...], str]]:
    """x86's older instructions leave their sums in `a`."""
    forms = [
        ("__AVX512BW__", (64,), f'"v{instruction} %2, %1, %0" : "=v"(a) : "v"(a), "v"(b)'),
        ("__AVX2__", (16, 32), f'"v{instruction} %2, %1, %0" : "=x"(a) : "x"(a), "x"(b)'),
        (oldest, (16,), f'"{instruction} %1, %0" : "+x"(a) : "x"(b)'),
    ]
    return [(f"defined {test}", sizes, f"__asm__({x});\n    {then}") for test, sizes, x in forms]


_ARM, _AVX512 = "defined __aarch64__ && defined __ARM_FEATURE_", "defined __AVX512VL__ && defined "
# For each dot product: when instructions exist, for vectors of how many bytes, and what sets `c`.
_DOTS: dict[str, list[tuple[str, tuple[int, ...], str]]] = {
    "dot_bfloat16": [
        (_AVX512 + "__AVX512BF16__", (16, 32, 64), _x86("vdpbf16ps")),
        (_ARM + "BF16_VECTOR_ARITHMETIC", (16,), _arm("bfdot", "8h")),
    ],
    "dot_int16": _pair_sums("pmaddwd", "__SSE2__", "c = add_$T(c, a);"),
    "dot_int8": [(_ARM + "DOTPROD", (16,), _arm("sdot", "16b"))],
    "dot_uint8_int7": _pair_sums(
        "pmaddubsw", "__SSSE3__", "c = dot_int16_$T(a, splat_$T(0x00010001), c);"
    ),
    "dot_uint8_int8": [
        (_AVX512 + "__AVX512VNNI__", (16, 32, 64), _x86("vpdpbusd")),
        ("defined __AVXVNNI__", (16, 32), _x86("%{vex%} vpdpbusd", "x")),
    ],
}


def native_form(function: str, kind: Type, source: Type) -> str:
    """Lines that return the result where the instruction exists, to go before the portable ones."""
    size = kind.width * kind.lane_bytes
    if function in _DOTS:
        return "\n".join(
            f"#if {test}\n    {call.replace('$T', str(kind))}\n    return c;\n#endif"
            for test, sizes, call in _DOTS[function]
            if size in sizes
        )
    if kind.kind != "float" or size not in _EXTENSIONS:
        return ""
    format_, length = "ps" if kind.lane_bytes == 4 else "pd", str(8 * size) * (size > 16)
    test = f"GCC_ONLY && defined {_EXTENSIONS[size]}"
    if function in _ARITHMETIC:
        instruction, arguments = _ARITHMETIC[function]
        call = f"{instruction}{format_}{length}({arguments})"
        if size == 64:
            unused = f", ({kind}){{0}}" * (function != "fma")
            call = f"{instruction}{format_}512_mask({arguments}{unused}, -1, {_CURRENT_ROUNDING})"
        elif function == "fma":
            test = "GCC_ONLY && defined __FMA__"
    elif function == "load_where" and size < 64:
        test = f"HAS_BUILTIN(__builtin_ia32_maskload{format_}{length}) && defined __AVX__"
        lanes = "int" if kind.lane_bytes == 4 else "long long"
        wide = kind.of(f"int{8 * kind.lane_bytes}")
        mask = f"({lanes} __attribute__((vector_size({size}))))convert(mask, {wide})"
        call = f"maskload{format_}{length}((const void *)from, {mask})"
    else:
        return ""
    return f"#if {test}\n    return __builtin_ia32_{call};\n#endif"
