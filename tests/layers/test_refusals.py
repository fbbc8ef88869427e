"""Options that do not fit the input, or that would have no effect."""

import pytest

from tests.spec.helpers import linear, network, refusal

ROW, SERIES, IMAGE = ["batch", 4], ["batch", 5, 6], ["batch", 4, 5, 5]
CONV = {"kind": "conv2d", "out_channels": 4, "kernel_size": 3}


@pytest.mark.parametrize(
    ("shape", "layer", "expected"),
    [
        (SERIES, CONV, "needs an input [batch, channels, height, width], not [3, 5, 6]"),
        (IMAGE, {**CONV, "kernel_size": 7}, "[3, 4, 5, 5]): a window of 7 does not fit in 5"),
        (IMAGE, {**CONV, "groups": 3}, "groups is 3, which does not divide the input's channels"),
        (IMAGE, {**CONV, "stride": [1, 2, 3]}, "stride: must be a number, or [height, width]"),
        (IMAGE, {**CONV, "stride": 2, "padding": "same"}, "needs a stride of 1"),
        (IMAGE, {**CONV, "padding_mode": "reflect"}, "has no effect without padding"),
        (IMAGE, {**CONV, "padding_mode": "reflect", "padding": 5}, "can pad 5 by 4 at most"),
        (IMAGE, {**CONV, "kind": "conv_transpose2d", "output_padding": 1}, "below the stride"),
        (IMAGE, {"kind": "max_pool2d", "kernel_size": 2, "padding": 2}, "half of kernel_size"),
        (ROW, {"kind": "reshape", "shape": ["batch", 5]}, "cannot reshape [3, 4] to [3, 5]"),
        (ROW, {"kind": "reshape", "shape": [-1, -1]}, "cannot reshape"),
        (ROW, {"kind": "permute", "dims": [1, -1]}, "names an axis twice"),
        (ROW, {"kind": "softmax", "dim": 2}, "there is no axis 2 among 2"),
        (ROW, {"kind": "embedding", "num_embeddings": 3, "embedding_dim": 3}, "needs indices"),
        (ROW, {"kind": "relu", "trainable": False}, "no effect on a layer without parameters"),
        (ROW, {"kind": "relu", "init": "zeros"}, "there is no weight for it to draw"),
        (ROW, {"kind": "layer_norm", "init": "xavier_uniform"}, "needs a matrix"),
        (ROW, linear(padding_mask="x"), "padding_mask: unknown key"),
        (ROW, linear(share="x"), "is an input, and has no parameters"),
        (SERIES, {"kind": "lstm", "hidden_size": 2, "dropout": 0.1}, "no effect on one layer"),
        (SERIES, {"kind": "gru", "hidden_size": 2, "padding_mask": "x"}, "needs a mask [3, 5]"),
        (SERIES, {"kind": "multihead_attention", "num_heads": 4}, "num_heads is 4, which does not"),
        (SERIES, {"kind": "attention", "num_heads": 3, "num_kv_heads": 2}, "num_kv_heads is 2"),
        (SERIES, {"kind": "attention", "num_heads": 2, "rope_theta": 10}, "even size, not 3"),
        (SERIES, {"kind": "fno1d", "out_channels": 1, "modes": 5}, "has only 4 modes"),
        (SERIES, {"kind": "dwt1d", "wavelet": "db4"}, "a window of 8 does not fit in 6"),
        (ROW, {"kind": "graph_conv", "inputs": ["x", "x"], "out_features": 1}, "[2, pairs]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_layer(shape, layer, expected):
    assert expected in refusal(network(layer, shape=shape))


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        (
            {"name": "sum", "kind": "add", "inputs": ["x", "a"]},
            "layers[1]: layer 'sum' (add on 'x' [3, 4] and 'a' [3, 2]): the shapes",
        ),
        ({"kind": "concat", "inputs": ["x", "a"], "dim": 0}, "[3, 4] and [3, 2] cannot be joined"),
        (linear(share="a", bias=False), "needs [2, 2], but 'a.weight' is [2, 4]"),
        (linear(share="a", input="x"), "needs a parameter 'a.bias' to share"),
        (linear(share="a", input="x", bias=False, trainable=False), "those of 'a'; freeze that"),
        (linear(share="a", init="zeros"), "has no effect on shared parameters"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_two_layers(second, expected):
    assert expected in refusal(network(linear(name="a", bias=False), second))


def test_integers_do_not_pass_for_features():
    inputs = [{"name": "x", "shape": ROW, "dtype": "int64"}]
    assert "needs floating-point values, not int64" in refusal(network(linear(), inputs=inputs))
