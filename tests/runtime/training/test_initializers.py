"""Drawing first values with no copy as large as they are."""

import tracemalloc
import zlib

import numpy as np
import pytest

from dslc_runtime.plan import Tensor
from dslc_runtime.training.initializers import Draw, draw_parameter

SHAPE = (701, 1003)
AT_ONCE = {
    Draw("uniform", (-1, 2)): lambda random: random.uniform(-1, 2, SHAPE),
    Draw("kaiming_normal"): lambda random: random.normal(0, np.sqrt(2 / SHAPE[1]), SHAPE),
}


@pytest.mark.parametrize("draw", AT_ONCE, ids=lambda draw: draw.distribution)
def test_pieces_have_the_numbers_of_one_draw_and_need_no_room(draw):
    expected = AT_ONCE[draw](np.random.default_rng([7, zlib.crc32(b"w")])).astype(np.float32)
    tracemalloc.start()
    values = draw_parameter(draw, "w", Tensor(SHAPE, "float32"), seed=7)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(values, expected, strict=True)
    assert peak < 1.2 * values.nbytes
