"""x86 instructions that GCC does not find in portable vector code.

They are called as built-ins, because <immintrin.h> takes longer to compile than a kernel does.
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


def native_form(function: str, kind: Type, source: Type) -> str:
    """Lines that return the result where the instruction exists, to go before the portable ones."""
    size = kind.width * kind.lane_bytes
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
