"""PTX's arithmetic on arrays with an element for each thread. Registers hold bits, as uint64."""

import operator
import re

import ml_dtypes
import numpy as np

TYPES = {
    f"{letter}{bits}": np.dtype(f"{kind}{bits // 8}")
    for letter, kind in {"b": "u", "u": "u", "s": "i", "f": "f"}.items()
    for bits in (8, 16, 32, 64)
    if (letter, bits) != ("f", 8)
} | {"pred": np.dtype(bool), "bf16": np.dtype(ml_dtypes.bfloat16), "tf32": np.dtype("f4")}

PLAIN = {
    **{"mov": np.copy, "neg": np.negative, "abs": np.abs, "min": np.fmin, "max": np.fmax},
    **{"and": operator.and_, "or": operator.or_, "xor": operator.xor, "not": operator.invert},
    **{"rem": np.fmod, "sqrt": np.sqrt, "rcp": np.reciprocal, "ex2": np.exp2, "lg2": np.log2},
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "copysign": lambda sign, x: np.copysign(x, sign),
    "div": lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,
}
ROUNDED = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
ROUNDED["fma"] = ROUNDED["mad"] = lambda a, b, c: a * b + c
TESTS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
TO_WHOLE = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}


def typed(bits, dtype):
    return bits.astype(f"u{dtype.itemsize}").view(dtype)


def bits_of(values):
    """Signed integers are extended, as a narrow load or `cvt` into a wide register does."""
    if values.dtype.kind in "iub":
        return values.astype(np.uint64)
    return values.view(f"u{values.dtype.itemsize}").astype(np.uint64)


def constant(text):
    return int(text[2:], 16) if re.match("0[fd]", text) else int(text.rstrip("U"), 0) % 2**64


def compute(name, modifiers, operands):
    """The result of one instruction, from the bits of its operands."""
    dtypes = [TYPES[modifier] for modifier in modifiers if modifier in TYPES]
    dtype = dtypes[-1]
    values = [typed(bits, dtype) for bits in operands]
    if name in PLAIN:
        return PLAIN[name](*values)
    if name in ROUNDED and dtype.kind == "f":
        wide = np.float64 if dtype == np.float32 else np.longdouble
        return rounded(ROUNDED[name](*(x.astype(wide) for x in values)), dtype, modifiers)
    if "wide" in modifiers:
        wide = np.dtype(f"{dtype.kind}{2 * dtype.itemsize}")
        added = [typed(bits, wide) for bits in operands[2:]]
        return ROUNDED[name](values[0].astype(wide), values[1].astype(wide), *added)
    if name in ROUNDED and "hi" in modifiers:
        high = values[0].astype(object) * values[1].astype(object) >> 8 * dtype.itemsize
        return sum(values[2:], high.astype(dtype))
    if name in ROUNDED:
        return ROUNDED[name](*values)
    counts = [typed(bits, TYPES["u32"]) for bits in operands]
    match name:
        case "selp":
            return np.where(operands[2] != 0, *values[:2])
        case "setp":
            return compared(modifiers[0], *values)
        case "cvt":
            return converted(values[0], dtypes[0], modifiers)
        case "shl" | "shr":
            by = np.minimum(counts[1], 8 * dtype.itemsize).astype(dtype)
            return values[0] << by if name == "shl" else values[0] >> by
        case "bfi":
            mask = ((np.uint64(1) << counts[3]) - 1 << counts[2]).astype(dtype)
            return values[1] & ~mask | values[0] << counts[2].astype(dtype) & mask
        case "dp2a" | "dp4a":
            assert "hi" not in modifiers
            parts = 2 if name == "dp2a" else 4
            a = values[0].view(f"{dtypes[0].kind}{4 // parts}").reshape(-1, parts)
            b = values[1].view(f"{dtypes[1].kind}1").reshape(-1, 4)[:, :parts]
            return (a.astype(int) * b).sum(1).astype(dtype) + values[2]
        case "prmt":
            both = values[1].astype(np.uint64) << 32 | values[0]
            return sum((both >> 8 * (counts[2] >> 4 * n & 7) & 255) << 8 * n for n in range(4))
        case "bfe":
            spare = (8 * dtype.itemsize - counts[2]).astype(dtype)
            return values[0] >> counts[1].astype(dtype) << spare >> spare
    raise NotImplementedError(f"{name}.{'.'.join(modifiers)}")


def rounded(exact, dtype, modifiers):
    near = exact.astype(dtype)
    if "rm" in modifiers:
        return np.where(near > exact, np.nextafter(near, dtype.type(-np.inf)), near)
    if "rp" in modifiers:
        return np.where(near < exact, np.nextafter(near, dtype.type(np.inf)), near)
    if "rz" in modifiers:
        return np.where(abs(near) > abs(exact), np.nextafter(near, dtype.type(0)), near)
    return near


def compared(test, a, b):
    unordered = (a != a) | (b != b)
    if test in ("nan", "num"):
        return unordered == (test == "nan")
    holds = TESTS[test[:2]](a, b)
    return holds | unordered if test.endswith("u") else holds & ~unordered


def converted(x, dtype, modifiers):
    if "tf32" in modifiers:  # to the nearest, with ties away from zero
        return x.view(np.uint32) + 0x1000 & 0xFFFFE000
    for modifier in TO_WHOLE.keys() & modifiers:
        x = TO_WHOLE[modifier](x)
    if "sat" in modifiers:
        x = np.clip(np.nan_to_num(x), 0, 1)
    if x.dtype.kind == "f" and dtype.kind in "iu":
        limits = np.iinfo(dtype)
        x = np.clip(np.nan_to_num(x.astype(np.longdouble)), limits.min, limits.max)
    return x.astype(dtype)
