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
_ARM = "defined __aarch64__ && defined __ARM_FEATURE_"
_X86_DOT = '__asm__("%s %%2, %%1, %%0" : "+v"(c) : "v"(a), "v"(b));'
_ARM_DOT = '__asm__("%s %%0.4s, %%1.%s, %%2.%s" : "+w"(c) : "w"(a), "w"(b));'
_PAIR_SUMS = '__asm__("vpmaddwd %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));'
_WRAPPING_ADD = "\n    c = add_{kind}(c, a);"
# For each dot product: when an instruction exists, for vectors of how many bytes, and its call.
_DOTS: dict[str, list[tuple[str, tuple[int, ...], str]]] = {
    "dot_bfloat16": [
        ("defined __AVX512BF16__ && defined __AVX512VL__", (16, 32, 64), _X86_DOT % "vdpbf16ps"),
        (_ARM + "BF16_VECTOR_ARITHMETIC", (16,), _ARM_DOT % ("bfdot", "8h", "8h")),
    ],
    "dot_int16": [
        ("defined __AVX512BW__", (64,), _PAIR_SUMS + _WRAPPING_ADD),
        ("defined __AVX2__", (16, 32), _PAIR_SUMS.replace('v"', 'x"') + _WRAPPING_ADD),
        (
            "defined __SSE2__",
            (16,),
            '__asm__("pmaddwd %1, %0" : "+x"(a) : "x"(b));' + _WRAPPING_ADD,
        ),
    ],
    "dot_int8": [(_ARM + "DOTPROD", (16,), _ARM_DOT % ("sdot", "16b", "16b"))],
    "dot_uint8_int8": [
        ("defined __AVX512VNNI__ && defined __AVX512VL__", (16, 32, 64), _X86_DOT % "vpdpbusd"),
        ("defined __AVXVNNI__", (16, 32), (_X86_DOT % "%{vex%} vpdpbusd").replace('v"', 'x"')),
    ],
}


def native_form(function: str, kind: Type, source: Type) -> str:
    """Lines that return the result where the instruction exists, to go before the portable ones."""
    size = kind.width * kind.lane_bytes
    if function in _DOTS:
        return "\n".join(
            f"#if {test}\n    {call.replace('{kind}', str(kind))}\n    return c;\n#endif"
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
