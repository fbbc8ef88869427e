"""The layers of the benchmark specs in JAX, in the layouts that suit XLA.

Images are channels-last, and weights are `[in, out]`. A kind or an option that is not here raises
an error, and the benchmark then leaves JAX out.
"""

import jax
import jax.numpy as jnp

ACTIVATIONS = {"relu": jax.nn.relu, "tanh": jnp.tanh, "sigmoid": jax.nn.sigmoid}
FUNCTIONS = {"sin": jnp.sin, "cos": jnp.cos, "exp": jnp.exp, "pi": jnp.pi, **ACTIVATIONS}


def stored_weight(weight):
    return weight.transpose(2, 3, 1, 0) if weight.ndim == 4 else weight.T


def part(weights, prefix):
    return {name.removeprefix(prefix): x for name, x in weights.items() if name.startswith(prefix)}


def linear(w, x, out_features=None):
    return x @ w["weight"] + w["bias"]


def flatten(w, x):
    return (x.transpose(0, 3, 1, 2) if x.ndim == 4 else x).reshape(len(x), -1)


def conv2d(w, x, out_channels, kernel_size, padding=0):
    layouts = ("NHWC", "HWIO", "NHWC")
    margins = [(padding, padding)] * 2
    y = jax.lax.conv_general_dilated(x, w["weight"], (1, 1), margins, dimension_numbers=layouts)
    return y + w["bias"]


def max_pool2d(w, x, kernel_size):
    """By a reshape, whose gradient is faster than that of `reduce_window`."""
    rows, height, width, channels = x.shape
    k = kernel_size
    return x.reshape(rows, height // k, k, width // k, k, channels).max((2, 4))


def lstm(w, x, hidden_size, output="sequence"):
    def step(state, projected):
        h, c = state
        i, f, g, o = jnp.split(projected + h @ w["weight_hh_l0"], 4, -1)
        c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    projected = x.swapaxes(0, 1) @ w["weight_ih_l0"] + (w["bias_ih_l0"] + w["bias_hh_l0"])
    zeros = jnp.zeros((len(x), hidden_size), x.dtype)
    (last, _), sequence = jax.lax.scan(step, (zeros, zeros), projected)
    return last if output == "last" else sequence.swapaxes(0, 1)


def layer_norm(w, x):
    centred = x - x.mean(-1, keepdims=True)
    variance = (centred * centred).mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt(variance + 1e-5) * w["weight"] + w["bias"]


def transformer_encoder(w, x, num_heads, dim_feedforward):
    rows, time, width = x.shape
    x = x.reshape(-1, width)
    projected = x @ w["self_attn.in_proj_weight"] + w["self_attn.in_proj_bias"]
    q, k, v = projected.reshape(rows, time, 3, num_heads, -1).transpose(2, 0, 3, 1, 4)
    shares = jax.nn.softmax((q * q.shape[-1] ** -0.5) @ k.swapaxes(-1, -2))
    attended = (shares @ v).swapaxes(1, 2).reshape(x.shape)
    x = layer_norm(part(w, "norm1."), x + linear(part(w, "self_attn.out_proj."), attended))
    hidden = jax.nn.relu(linear(part(w, "linear1."), x))
    x = layer_norm(part(w, "norm2."), x + linear(part(w, "linear2."), hidden))
    return x.reshape(rows, time, width)


KINDS = {
    "linear": linear,
    "flatten": flatten,
    "conv2d": conv2d,
    "max_pool2d": max_pool2d,
    "lstm": lstm,
    "layer_norm": layer_norm,
    "transformer_encoder": transformer_encoder,
    "mean": lambda w, x, dim: x.mean(dim),
    "concat": lambda w, *inputs, dim: jnp.concatenate(inputs, dim),
}


def reverse_derivative(function):
    return jax.grad(lambda x: function(x).sum())


def forward_derivative(function):
    """The same where a row is one number, and its result depends on no other row."""
    return lambda x: jax.jvp(function, (x,), (jnp.ones_like(x),))[1]


def values_of(layers, weights, inputs, derivative):
    """Every input and layer by name."""
    values, previous = dict(inputs), next(iter(inputs))

    def d(y, x, n=1):
        y_name, x_name = (next(k for k in values if values[k] is each) for each in (y, x))
        before = layers[: list(values).index(y_name) - len(inputs) + 1]

        def function(x):  # XLA merges the copies of the layers that this makes
            return values_of(before, weights, {**inputs, x_name: x}, derivative)[y_name]

        for _ in range(n):
            function = derivative(function)
        return function(inputs[x_name])

    for index, layer in enumerate(layers):
        options = dict(layer)
        kind, name = options.pop("kind"), options.pop("name", str(index))
        sources = options.pop("inputs", None) or [options.pop("input", previous)]
        activation = options.pop("activation", None)
        if kind == "formula":
            y = eval(options["formula"], {**FUNCTIONS, "d": d, **values})
        else:
            y = KINDS[kind](part(weights, f"{name}."), *[values[k] for k in sources], **options)
        values[name] = ACTIVATIONS[activation](y) if activation else y
        previous = name
    return values
