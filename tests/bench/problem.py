"""What a peer is given: a spec, our initial weights, and batches that are already cut."""

import pickle
from dataclasses import dataclass, field

MOST_BATCHES = 32


@dataclass
class Problem:
    spec: dict
    sizes: dict = field(default_factory=dict)
    weights: dict = field(default_factory=dict)
    batches: dict = field(default_factory=dict)  # for each entry, `[batches, rows, ...]`
    flops: int = 0  # of the matrix products in a step

    @property
    def input_names(self):
        return [each["name"] for each in self.spec["inputs"]]

    @property
    def loss_terms(self):
        loss = self.spec["loss"]
        return loss if isinstance(loss, list) else [loss]

    @property
    def optimizer(self):
        """The kind, the rate and the other options. A schedule costs a peer nothing here."""
        options = self.spec["optimizer"]
        options = dict(options[0] if isinstance(options, list) else options)
        options.pop("schedule", None)
        options.pop("steps", None)
        return options.pop("kind"), options.pop("learning_rate", 0.001), options

    @property
    def count(self):
        return len(next(iter(self.batches.values())))

    def save(self, path):
        path.write_bytes(pickle.dumps(self))

    @staticmethod
    def load(path):
        return pickle.loads(path.read_bytes())
