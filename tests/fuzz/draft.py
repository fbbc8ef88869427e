"""A spec that grows a layer at a time, and knows the shape of each value."""

import math
import random

import numpy as np

from dslc.spec import Model, load_spec

SMALL = [1, 1, 2, 3, 3, 4, 5, 6, 7, 8, 9]
WIDE = [1, 3, 7, 8, 13, 16, 17, 24, 31, 32, 33, 48, 63, 64, 67, 100, 129]
PRIMES = [2, 3, 5, 7, 11, 13, 19, 23, 29, 37]
NEAR_VECTORS = [width + off for width in (4, 8, 16, 32) for off in (-1, 0, 1)]
MOST_VALUES = 150_000  # in one layer's output


class Unfit(Exception):
    """These random choices do not make a spec that is worth running."""


class Draft:
    """Every value's first axis is the batch or, in a graph's spec, the nodes."""

    def __init__(self, chance: random.Random, on_graph):
        self.chance, self.on_graph = chance, on_graph
        self.wide = chance.random() < 0.4  # enough work for tiles, and for two threads
        self.dtype = chance.choice(["float32", "float64"])
        self.batch = self.size()
        last_batch = chance.randrange(self.batch) if self.sometimes(0.15) else 0
        self.rows = self.batch if on_graph else 2 * self.batch + last_batch
        self.numbers = np.random.default_rng(chance.getrandbits(32))
        self.inputs, self.layers, self.blocks, self.data, self.shapes = [], [], {}, {}, {}
        self.last = None  # the value that the next layer reads

    def sometimes(self, share=0.5):
        return self.chance.random() < share

    def choice(self, *options):
        return self.chance.choice(options)

    def size(self):
        return self.chance.choice(WIDE if self.wide and self.sometimes(0.7) else SMALL)

    def run_time_sizes(self):
        """1, a prime, and one at a vector's width or next to it, in any order."""
        return self.chance.sample([1, self.choice(*PRIMES), self.choice(*NEAR_VECTORS)], 3)

    def divisor(self, number):
        return self.chance.choice([n for n in range(1, number + 1) if number % n == 0])

    def some_of(self, **options):
        """Each with even odds, so that defaults are tried too."""
        return {key: value for key, value in options.items() if self.sometimes()}

    @property
    def shape(self):
        """Of the last value, without its first axis."""
        return self.shapes[self.last]

    @property
    def first_axis(self):
        return self.batch if self.on_graph else "batch"

    def add_input(self, values, whole=False):
        name = f"x{len(self.inputs)}"
        shape = values.shape if whole else (self.first_axis, *values.shape[1:])
        self.inputs.append({"name": name, "shape": list(shape), "dtype": values.dtype.name})
        self.data[name] = values
        return name

    def add_floats(self, shape):
        if self.rows * math.prod(shape) > 3 * MOST_VALUES:
            raise Unfit
        name = self.add_input(self.numbers.normal(size=(self.rows, *shape)).astype(self.dtype))
        self.shapes[name] = tuple(shape)
        return name

    def add(self, kind, *inputs, **options):
        """Add a layer, which reads the last value unless told otherwise."""
        name = f"l{len(self.layers)}"
        if kind != "formula":
            options["inputs"] = list(inputs or [self.last])
        self.layers.append({"name": name, "kind": kind, **options})
        layers = self.model().summary(self.batch)
        shape = next(each.shape for each in layers if each.name == name)
        if math.prod(shape) > MOST_VALUES:
            raise Unfit
        self.shapes[name], self.last = tuple(shape[1:]), name
        return name

    def model(self):
        return Model(load_spec(self.spec(outputs=[layer["name"] for layer in self.layers])))

    def with_axes(self, count):
        """Make the last value have this many axes after its first, or start from a new input."""
        if self.last is None:
            self.last = self.add_floats([self.size() for _ in range(count)])
        elif len(self.shape) != count:
            left, shape = math.prod(self.shape), []
            for _ in range(count - 1):
                shape.append(self.divisor(left))
                left //= shape[-1]
            self.add("reshape", shape=[self.first_axis, *shape, left])
        return self.shape

    def with_any_axes(self):
        return self.shape if self.last and self.shape else self.with_axes(self.choice(1, 2, 3))

    def alike(self):
        """A value in the last one's shape: an earlier one, which makes a branch, or a new input."""
        earlier = [name for name, shape in self.shapes.items() if shape == self.shape]
        if len(earlier) > 1 or self.sometimes(0.3):
            return self.chance.choice(earlier)
        return self.add_floats(self.shape)

    def spec(self, **keys):
        batch = "all" if self.on_graph else self.batch
        return {
            "schema_version": 1,
            "model": {"name": "random", "batch": batch, "dtype": self.dtype},
            "inputs": self.inputs,
            "layers": self.layers,
            **({"blocks": self.blocks} if self.blocks else {}),
            **keys,
        }
