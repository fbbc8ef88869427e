"""Random specs that train, each with its data, from a seed."""

import copy
import random
from contextlib import suppress
from dataclasses import dataclass

from dslc.spec import Model, load_spec
from dslc_runtime.errors import DslcError
from tests.fuzz.draft import Draft, Unfit
from tests.fuzz.moves import GRAPH_KINDS, MOVES

STEPS = 3
ATTEMPTS = 200
KINDS = list(MOVES)
COMMON_KINDS = ["linear", "conv2d", "add", "concat", "formula", "permute", "layer_norm", "mean"]
LOSSES = ["mse", "l1", "huber", "bce_with_logits", "cross_entropy", "mean"]
OPTIMIZERS = ["sgd", "adam", "adamw", "rmsprop", "lbfgs"]
SCHEDULES = [
    {"kind": "cosine", "warmup_steps": 1},
    {"kind": "exponential", "gamma": 0.5},
    {"kind": "step", "step_size": 1},
]
EPS = 0.01  # with a small one, an adaptive optimizer turns rounding errors into whole steps


@dataclass(frozen=True)
class Sample:
    spec: dict
    data: dict
    evaluates: bool  # whether the program that scores the model is compared too
    checked: bool  # guards change what LLVM does, so half of the samples go without
    batches: list  # other numbers of rows, for the programs that were compiled for the spec's
    open_spec: dict  # for prediction. One size of its inputs is named "length", where one can be
    lengths: list  # one for each of `batches`

    @property
    def kinds(self):
        return {layer["kind"] for layer in self.spec["layers"]}


def sample(seed):
    """Seeds in a row each have another kind of layer for sure, and the rest by chance."""
    lap, place = divmod(seed, len(KINDS))
    featured, checked = KINDS[place], (lap + place) % 2 == 0
    for attempt in range(ATTEMPTS):
        with suppress(DslcError, Unfit):  # as when a window is larger than its image
            return attempt_at(featured, checked, random.Random(f"{seed} {attempt}"))
    raise Unfit(f"every spec with {featured} was refused")


def attempt_at(featured, checked, chance):
    draft = Draft(chance, on_graph=featured in GRAPH_KINDS)
    others = [kind for kind in KINDS if draft.on_graph or kind not in GRAPH_KINDS]
    kinds = [chance.choice(draft.choice(others, COMMON_KINDS)) for _ in range(chance.randint(1, 3))]
    kinds.insert(chance.randint(0, len(kinds)), featured)
    if draft.sometimes(0.6):  # so that gradients flow through all that follows
        draft.with_any_axes()
        draft.add("linear", out_features=draft.size())
    for kind in kinds:
        MOVES[kind](draft, kind)
    if draft.sometimes(0.6):
        MOVES["linear"](draft, "linear")
    if not is_trainable(draft):
        raise Unfit

    ends = [draft.last, *([chance.choice(draft.layers)["name"]] if draft.sometimes(0.2) else [])]
    loss = [loss_term(draft, name, f"t{number}") for number, name in enumerate(ends)]
    spec = draft.spec(
        loss=loss,
        optimizer=optimizer(draft, has_floor=all(term["kind"] != "mean" for term in loss)),
        training={"steps": STEPS, "seed": chance.getrandbits(16), "log_every": 1},
    )
    evaluates = draft.sometimes(0.3)
    batches = [] if draft.on_graph else draft.run_time_sizes()
    return Sample(spec, draft.data, evaluates, checked, batches, *opened(draft))


def opened(draft):
    """A spec that predicts, and lengths for it. They are None if every size is tied down."""
    spec, lengths = draft.spec(outputs=[draft.last]), draft.run_time_sizes()
    first, parameters = draft.inputs[0]["shape"], draft.model().parameters
    for axis in draft.chance.sample(range(1, len(first)), len(first) - 1):
        named = copy.deepcopy(spec)
        for each in named["inputs"]:
            if each["shape"][axis : axis + 1] == [first[axis]]:
                each["shape"][axis] = "length"
        with suppress(DslcError):
            longer = Model(load_spec(named), {"length": first[axis] + 1})
            if longer.parameters == parameters:
                return named, lengths
    return spec, [None] * len(lengths)


def is_trainable(draft):
    return any(each.trainable and not each.buffer for each in draft.model().parameters)


def loss_term(draft, prediction, target):
    kind, numbers = draft.choice(*LOSSES), draft.numbers
    shape = (draft.rows, *draft.shapes[prediction])
    term = {"kind": kind, "prediction": prediction, **draft.some_of(weight=0.5)}
    if kind == "mean":
        return term
    if kind == "cross_entropy" and len(shape) > 1 and shape[-1] > 1:
        draft.data[target] = numbers.integers(0, shape[-1], shape[:-1])
        class_weight = numbers.uniform(0.5, 2, shape[-1]).round(2).tolist()
        term |= draft.some_of(label_smoothing=0.1, class_weight=class_weight)
    elif kind in ("cross_entropy", "bce_with_logits"):
        draft.data[target] = numbers.random(shape).astype(draft.dtype)
        term |= {"kind": "bce_with_logits", **draft.some_of(pos_weight=2.0)}
    else:
        draft.data[target] = numbers.normal(size=shape).astype(draft.dtype)
    if draft.sometimes(0.15):
        term["mask"] = f"{target}_mask"
        draft.data[term["mask"]] = numbers.random(draft.rows) < 0.8
    return {**term, "target": target}


def optimizer(draft, has_floor):
    kind = draft.choice("sgd", "sgd", *OPTIMIZERS)
    if kind == "lbfgs":  # whose line search runs away down a loss that has no floor
        return {"kind": kind} if has_floor else {"kind": "sgd", "learning_rate": 0.1}
    options = {"kind": kind, "learning_rate": 0.1, **draft.some_of(weight_decay=0.01)}
    options |= draft.choice({}, {}, {"clip_grad_norm": 0.5}, {"schedule": draft.choice(*SCHEDULES)})
    if kind == "sgd":
        momenta = [{"momentum": 0.9, "nesterov": True}, {"momentum": 0.5, "dampening": 0.1}]
        return options | draft.choice({}, {}, *momenta)
    own = {"momentum": 0.5, "centered": True} if kind == "rmsprop" else {"amsgrad": True}
    return options | {"learning_rate": 0.03, "eps": EPS} | draft.some_of(**own)
