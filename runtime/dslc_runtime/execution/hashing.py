"""Random numbers as a hash of their position, so that threads, ranks and resumed runs agree."""

import numpy as np

from dslc_runtime.engine import Array

# Each round is `x ^= x >> shift; x *= multiplier`. The constants are those of Chris Wellons's
# public-domain integer hash "lowbias32".
MIX_ROUNDS = ((16, 0x7FEB352D), (15, 0x846CA68B), (16, 1))
FRACTION_BITS = 24


def _mix(x: Array) -> Array:
    for shift, multiplier in MIX_ROUNDS:
        x = (x ^ (x >> np.uint32(shift))) * np.uint32(multiplier)
    return x


def uniform_from_counter(key: Array, salt: Array, index: Array) -> Array:
    """float32 in [0, 1). Each target's `uniform` gives these same bits."""
    stream = _mix(_mix(key.astype(np.uint32)) + salt.astype(np.uint32))
    bits = _mix(_mix(index.astype(np.uint32) + stream) ^ stream)
    fraction: Array = np.ldexp(bits >> np.uint32(32 - FRACTION_BITS), -FRACTION_BITS)
    return fraction.astype(np.float32)
