"""Seeded random graphs of odd sizes, over every kind of primitive."""

import numpy as np

from dslc.ir import ops

SIZES = [1, 2, 3, 5, 7, 9, 17, 19, 33]


class RandomGraph:
    """Grows a pool of float nodes. `values` has an array for each input."""

    def __init__(self, seed, steps=8, dtype="float64"):
        self.rng = np.random.default_rng(seed)
        self.dtype = dtype
        self.values = {}
        self.inputs = []
        self.pool = [self.input([self.pick(SIZES) for _ in range(self.pick([1, 2, 2, 3, 3]))])]
        moves = [getattr(self, name) for name in dir(self) if name.startswith("grow_")]
        while len(self.pool) <= steps:
            x = self.pick(self.pool[-3:])
            grown = self.pick(moves)(x if x.ndim else x[None])
            if grown.size <= 6000 and grown.ndim <= 5:
                self.pool.append(grown)
        self.loss = sum(ops.mean(ops.sin(x) * self.input(x.shape)) for x in self.pool[-3:])

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def axis(self, x):
        return int(self.rng.integers(x.ndim))

    def input(self, shape):
        name = f"x{len(self.values)}"
        self.values[name] = self.rng.uniform(-1, 1, shape).astype(self.dtype)
        self.inputs.append(ops.input(name, shape, self.dtype))
        return self.inputs[-1]

    def indices(self, limit, count):
        name = f"i{len(self.values)}"
        self.values[name] = self.rng.integers(limit, size=count)
        return ops.input(name, [count], "int64")

    def grow_unary(self, x):
        smooth = [ops.tanh, ops.sigmoid, ops.erf, lambda y: ops.log(1 + y * y), lambda y: y**2]
        return self.pick([*smooth, lambda y: ops.relu(y + 0.01), lambda y: ops.exp(-y * y)])(x)

    def grow_binary(self, x):
        same = [y for y in self.pool if y.shape == x.shape]
        broadcast = self.input([self.pick([size, 1]) for size in x.shape])
        y = self.pick([*same, broadcast])
        return self.pick([x + y, x * y, x - y * 0.5, x / (2 + y * y)])

    def grow_reduce(self, x):
        axes = {self.axis(x), self.axis(x)}
        return self.pick([ops.mean, ops.mean, ops.amax])(x, sorted(axes), self.pick([True, False]))

    def grow_normalise(self, x):
        axis = self.axis(x)
        weights = ops.exp(x - ops.detach(ops.amax(x, axis, keepdims=True)))
        return weights / ops.sum(weights, axis, keepdims=True)

    def grow_permute(self, x):
        return ops.permute(x, self.rng.permutation(x.ndim).tolist())

    def grow_reshape(self, x):
        divisor = self.pick([d for d in range(1, 40) if x.size % d == 0])
        return ops.reshape(x, self.pick([[divisor, -1], [-1, 1, divisor], [-1]]))

    def grow_slice(self, x):
        steps = [self.pick([1, 1, 2, 3, -1, -2]) for _ in x.shape]
        starts = [int(self.rng.integers(size)) for size in x.shape]
        return x[tuple(slice(start, None, step) for start, step in zip(starts, steps, strict=True))]

    def grow_pad(self, x):
        margins = [(self.pick([0, 1, 2]), self.pick([0, 0, 3])) for _ in x.shape]
        return ops.pad(x, margins, self.pick([0, 0.5]))

    def grow_concat(self, x):
        axis = self.axis(x)
        shape = [self.pick(SIZES) if a == axis else size for a, size in enumerate(x.shape)]
        return ops.concat([x, self.input(shape), ops.tanh(x)], axis)

    def grow_windows(self, x):
        size, dilation = self.pick([(1, 1), (2, 1), (3, 1), (2, 2), (5, 1)])
        padded = ops.pad(x, [(0, max(0, (size - 1) * dilation + 1 - x.shape[-1]))])
        return ops.windows(padded, [size], [self.pick([1, 2, 3])], [dilation])

    def grow_linear(self, x):
        width = self.pick([*SIZES, 64])
        weight = self.input([width, x.shape[-1]])
        return ops.einsum("...i,oi->...o", x, weight) * 0.3 + self.input([width])

    def grow_batched_product(self, x):
        x = x if x.ndim > 1 else x[None]
        return ops.tanh(x @ self.input([*x.shape[:-2], x.shape[-1], self.pick(SIZES)]))

    def grow_convolution(self, x):
        x = x[(None,) * max(0, 3 - x.ndim)] if x.ndim < 5 else ops.mean(x, 0)
        rank, groups = x.ndim - 2, self.pick([1, 1, x.shape[1]])
        taps = [self.pick([1, 2, 3]) for _ in range(rank)]
        weight = self.input([groups * self.pick([1, 3, 9]), x.shape[1] // groups, *taps])
        strides = [self.pick([1, 1, 2]) for _ in taps]
        return ops.convolve(x, weight, strides, [(1, 1)] * rank, groups=groups) * 0.3

    def grow_gather(self, x):
        return ops.gather(x, self.indices(x.shape[0], self.pick(SIZES)))

    def grow_scatter(self, x):
        rows = self.pick(SIZES)
        return ops.scatter(self.input([rows, *x.shape[1:]]), self.indices(rows, x.shape[0]), x)

    def grow_fourier(self, x):
        spectrum = ops.rfft(x)
        return ops.irfft(spectrum * self.input(spectrum.shape[-2:]), x.shape[-1])

    def grow_scan(self, x):
        x = x if x.ndim > 1 else x[:, None]
        weight, gain = self.input([x.shape[-1]] * 2), self.input([x.shape[-1]])

        def step(state, slices):
            hidden = ops.tanh(ops.einsum("...i,oi->...o", state[0], weight) * 0.3 + slices[0])
            return [hidden, state[1] * gain + state[0]], [hidden * state[1]]

        initial = [self.input(x.shape[1:]), ops.full(x.shape[1:], 1, x.dtype)]
        (last, _), (outputs,) = ops.scan(step, initial, [x], reverse=self.pick([True, False]))
        return self.pick([last, ops.tanh(outputs)])


class SizedGraph(RandomGraph):
    """The first input has the sizes `a` and `b`. A seed makes the same choices for any values."""

    def __init__(self, seed, a, b, steps=6, dtype="float64"):
        self.rng = np.random.default_rng(seed)
        self.dtype, self.inputs, self.limits = dtype, [], {}
        shape = self.pick([[a, 5], [a, b], [a, b, 19], [a, 3, b], [7, a], [a, 33, 2]])
        self.pool = [self.input(shape)]
        moves = [getattr(self, name) for name in dir(self) if name.startswith("grow_")]
        while len(self.pool) <= steps:
            x = self.pick(self.pool[-3:])
            if (grown := self.pick(moves)(x if x.ndim else x[None])).ndim <= 4:
                self.pool.append(grown)
        self.loss = sum(ops.mean(ops.sin(x) * self.input(x.shape)) for x in self.pool[-3:])

    def input(self, shape):
        self.inputs.append(ops.input(f"x{len(self.inputs)}", shape, self.dtype))
        return self.inputs[-1]

    def indices(self, limit, count):
        self.limits[name := f"i{len(self.limits)}"] = limit, count
        return ops.input(name, [count], "int64")

    def draw_values(self):
        values = {x.op.name: self.rng.uniform(-1, 1, x.shape) for x in self.inputs}
        values = {name: x.astype(self.dtype) for name, x in values.items()}
        return values | {k: self.rng.integers(n, size=c) for k, (n, c) in self.limits.items()}

    def grow_binary(self, x):
        y = self.input([self.pick([size, 1]) for size in x.shape])
        return self.pick([x + y, x * y, x / (2 + y * y)])

    def grow_reshape(self, x):
        axis = self.axis(x)
        return ops.reshape(x, self.pick([[-1, *x.shape[axis + 1 :]], [x.shape[0], -1]]))

    def grow_slice(self, x):
        ends = [slice(None), slice(None, None, -1), slice(None, None, 2), slice(-1, None)]
        return x[tuple(self.pick(ends) for _ in x.shape)]

    def grow_windows(self, x):
        size = self.pick([1, 2, 3])
        return ops.windows(ops.pad(x, [(size - 1, 0)]), [size], [self.pick([1, 2])])

    def grow_attention(self, x):
        x = x if x.ndim > 1 else x[:, None]
        return ops.tanh(ops.einsum("...qd,...kd->...qk", x, x) * 0.1) @ x * 0.1

    def grow_convolution(self, x):
        x = x[(None,) * max(0, 3 - x.ndim)]
        taps = [self.pick([1, 2, 3]) for _ in x.shape[2:]]
        weight = self.input([self.pick([1, 3, 9]), x.shape[1], *taps])
        strides = [self.pick([1, 1, 2]) for _ in taps]
        return ops.convolve(x, weight, strides, [(1, 1)] * len(taps)) * 0.3

    def grow_fourier(self, x):
        return ops.cumsum(x, self.axis(x)) * 0.2  # a transform needs its length as a number
