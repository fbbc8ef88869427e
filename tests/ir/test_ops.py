"""The interpreter is the reference for the kernels, so it is checked against NumPy and PyTorch."""

import numpy as np
import pytest
import torch

from dslc.ir import IRError, ops

RNG = np.random.default_rng(0)


def value(build, *arrays):
    return ops.evaluate_constant(build(*map(ops.constant, arrays)))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk", [(3, 4), (4, 5)]),
        ("...i,oi->...o", [(2, 3, 4), (5, 4)]),
        ("...ij,...jk->...ik", [(2, 1, 3, 4), (5, 4, 2)]),
        ("ii->i", [(3, 3)]),
        ("iji,k->k", [(3, 2, 3), (4,)]),
        ("ab,bc,cd->da", [(2, 3), (3, 4), (4, 5)]),
        ("i,j->ij", [(2,), (3,)]),
    ],
)
def test_einsum(equation, shapes):
    arrays = [RNG.normal(size=shape) for shape in shapes]
    result = value(lambda *xs: ops.einsum(equation, *xs), *arrays)
    np.testing.assert_allclose(result, np.einsum(equation, *arrays), strict=True)


@pytest.mark.parametrize(
    "key", [1, (..., -1), (None, slice(None, None, -2)), (0, slice(3, 1), None), slice(1, 99)]
)
def test_subscript(key):
    x = RNG.normal(size=(3, 5, 2))
    np.testing.assert_array_equal(value(lambda node: node[key], x), x[key], strict=True)


@pytest.mark.parametrize(("stride", "dilation", "groups"), [(1, 1, 1), (2, 1, 2), (3, 2, 4)])
def test_convolutions(stride, dilation, groups):
    x, weight = RNG.normal(size=(2, 4, 9, 8)), RNG.normal(size=(8, 4 // groups, 3, 2))
    ours = [[stride] * 2, [(1, 1)] * 2, [dilation] * 2, groups]
    theirs = {"stride": stride, "padding": 1, "dilation": dilation, "groups": groups}
    y = torch.conv2d(torch.tensor(x), torch.tensor(weight), **theirs)
    np.testing.assert_allclose(value(lambda a, w: ops.convolve(a, w, *ours), x, weight), y)
    back = torch.conv_transpose2d(y, torch.tensor(weight), **theirs)
    result = value(lambda a, w: ops.convolve_transposed(a, w, back.shape[2:], *ours), y, weight)
    np.testing.assert_allclose(result, back)


@pytest.mark.parametrize("length", [1, 6, 7])
def test_real_transforms(length):
    x, spectrum = RNG.normal(size=(2, length)), RNG.normal(size=(2, length // 2 + 1, 2))
    np.testing.assert_allclose(value(ops.rfft, x) @ [1, 1j], np.fft.rfft(x))
    expected = np.fft.irfft(spectrum @ [1, 1j], length)
    np.testing.assert_allclose(value(lambda s: ops.irfft(s, length), spectrum), expected)


def test_concat_cumsum_and_argmax():
    a, b = RNG.integers(3, size=(2, 3)), RNG.integers(3, size=(2, 4))
    joined = np.hstack([a, b, a])
    np.testing.assert_array_equal(value(lambda x, y: ops.concat([x, y, x], -1), a, b), joined)
    np.testing.assert_array_equal(value(lambda x: ops.cumsum(x, 1), joined), joined.cumsum(1))
    np.testing.assert_array_equal(value(lambda x: ops.argmax(x, 1), joined), joined.argmax(1))


def test_uniform_is_uniform_and_independent_between_keys_and_salts():
    def draw(key, salt):
        return ops.evaluate_constant(ops.uniform(ops.full([], key, "int32"), salt, ops.iota(20000)))

    draws = np.array([draw(0, 0), draw(1, 0), draw(0, 1), np.roll(draw(0, 0), 1)])
    assert np.abs(np.sort(draws) - np.linspace(0, 1, 20000)).max() < 0.015
    assert np.abs(np.corrcoef(draws) - np.eye(4)).max() < 0.03


def test_a_misfit_names_both_shapes():
    with pytest.raises(IRError, match=r"\[2, 3\] and \[4\]"):
        ops.full([2, 3], 0, "float32") + ops.full([4], 0, "float32")
