"""The programs of a training run. They share one state, and a step needs nothing from the host."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dslc.autodiff import gradients
from dslc.ir import Graph, Node, layer_scope, ops
from dslc.ir.batching import repeated
from dslc.ir.origin import Origin, origin_scope, part_scope
from dslc.ir.primitives.leaves import Fill
from dslc.ir.primitives.repeat import Carried, Sweep, back_edge, copies_of, output_like
from dslc.nn.ensemble import Ensemble, member_of
from dslc.nn.hyperparameters import Hyperparameters
from dslc.nn.network import Mode, Network, Parameter
from dslc.options import OptionError
from dslc.sizes import Size, maximum
from dslc.training import averaging
from dslc.training.buckets import sum_over_ranks
from dslc.training.feeds import Batch, Feed, counter, handed_batch, shuffled_batch, stored_batch
from dslc.training.members import member_key, without_own_fold
from dslc.training.noise import drawing_layers, target_noise
from dslc.training.objective import Objective, Sum, mask_over, target_shape
from dslc.training.optimizers import FirstOrder, Memory, Optimizer, clipped
from dslc.training.schedules import Clock
from dslc_runtime import names
from dslc_runtime.data.framing import BOUNDS
from dslc_runtime.data.request import FOLD, SPLITS, TARGET

SEED_SPACING = 0x61C88647  # 2³² over the golden ratio squared: near seeds get far-apart keys


@dataclass(frozen=True)
class Backward:
    """The loss of a batch, and the gradient of each parameter that it depends on."""

    loss: Node
    gradients: dict[Parameter, Node]
    weights: dict[Parameter, Node]
    buffers: Mapping[str, Node]  # and the back edges of loops

    def at_leading_weights(self) -> "Backward":
        """Where the parameters hold running averages."""
        found = averaging.at_leading_weights(self._values, {each.name for each in self.weights})
        return self._with(found, self.weights)

    def stacked(self, ensemble: Ensemble) -> "Backward":
        """From one member's to all of theirs. Each learns as if alone; the loss is their mean."""
        alone = self._values
        stacks = {name: repeated(x, ensemble.size) for name, x in alone.items()}
        stacks |= ensemble.stacked(alone)
        with layer_scope("loss"):
            stacks[names.LOSS] = ops.mean(stacks[names.LOSS])
        weights = {each.stacked(ensemble.size): ensemble.stacks[each.name] for each in self.weights}
        return self._with(stacks, weights)

    @property
    def _values(self) -> dict[str, Node]:
        by_name = {names.gradient(each.name): x for each, x in self.gradients.items()}
        return {names.LOSS: self.loss, **self.buffers, **by_name}

    def _with(self, values: Mapping[str, Node], weights: dict[Parameter, Node]) -> "Backward":
        found = {each: values[names.gradient(each.name)] for each in weights}
        buffers = {name: values[name] for name in self.buffers}
        return Backward(values[names.LOSS], found, weights, buffers)


@dataclass(frozen=True)
class Scoring:
    """Which layer the metrics compare with the target, and how."""

    layer: str
    target_kind: str


@dataclass(frozen=True)
class Programs:
    network: Network
    objective: Objective
    scoring: Scoring | None
    feeds: Mapping[str, Mapping[str, Feed]]  # of each split
    optimizers: Sequence[Optimizer]  # of each phase
    hyperparameters: Hyperparameters
    dtype: np.dtype[Any]
    gathers: bool = True  # its batch from the stored data; or else the caller hands one over

    def step(self, phase: int, rows: Size, total: Size | None = None) -> Graph:
        """A whole step on a batch of `rows`. Where ranks share a batch, they have a `total`."""
        optimizer, backward = self.optimizers[phase], self.backward(phase, rows, total)
        assert isinstance(optimizer, FirstOrder)
        if optimizer.ema_decay:
            backward = backward.at_leading_weights()
        outputs = {**backward.buffers}
        with layer_scope("optimizer"):
            rate, numbers = self._rate(phase), self.hyperparameters.at("optimizer", phase)
            scalars, share = Memory("all", rate, outputs), None
            update = optimizer.rule(rate, numbers, scalars)
            if decay := optimizer.ema_decay:
                least = numbers.input("ema_decay", decay, "complement")
                share = averaging.newest_share(least, scalars)
        for parameter, weight in backward.weights.items():
            part = parameter.name.removeprefix(f"{parameter.layer}.")
            with origin_scope(Origin(parameter.layer, part, "update")):
                memory = Memory(parameter.name, weight, outputs)
                own = averaging.leading(weight, parameter.name) if share else weight
                updated = update(own, backward.gradients[parameter], memory)
                updated = optimizer.sparsified(updated, rate, numbers)
                if share:
                    updated = averaging.followed(weight, updated, share, memory)
                outputs[parameter.name] = output_like(weight, updated)
        with layer_scope("loss"):
            outputs |= self._bookkeeping(backward.loss, total or rows)
        return Graph(outputs)

    def gradient(self, phase: int, rows: Size, total: Size | None = None) -> Graph:
        """The loss, its gradients and the rate at the cursor, for an optimizer on the host."""
        backward = self.backward(phase, rows, total)
        with layer_scope("optimizer"):
            rate = self._rate(phase)
        by_parameter = {
            names.gradient(each.name): output_like(backward.weights[each], gradient)
            for each, gradient in backward.gradients.items()
        }
        return Graph(
            {names.LOSS: backward.loss, names.RATE: rate, **by_parameter, **backward.buffers}
        )

    def evaluate(self, split: str, rows: Size) -> Graph:
        """Each term's sums, and what the metrics need, on rows of a split."""
        scoring = self.scoring if TARGET in self.feeds[split] else None
        batch = (stored_batch if self.gathers else handed_batch)(split, self.feeds[split], rows)
        values = self._scored(split, batch, [scoring.layer] if scoring else [])
        outputs = {}
        for index, term in enumerate(self.objective.sums(values, batch.seen, self.hyperparameters)):
            outputs[names.term_total(index)] = term.total
            count = term.count
            outputs[names.term_count(index)] = (
                count if isinstance(count, Node) else ops.full((), count, np.int64)
            )
        if scoring:
            prediction = outputs[names.PREDICTION] = values[scoring.layer]
            if (scored := self.objective.scored_term) and scored.mask:
                shape = target_shape(scoring.target_kind, prediction.shape)
                mask = values.get(scored.mask) or batch.seen[scored.mask]
                outputs[names.COUNTED] = mask_over(mask, shape[: mask.ndim])
            # The report draws an interval. A project in C, which hands batches over, has none.
            for name in (x for x in BOUNDS if self.gathers and x in self.objective.layers):
                if values[name].shape == prediction.shape:
                    outputs[names.output(name)] = values[name]
        return Graph(outputs)

    def backward(
        self, phase: int, rows: Size, total: Size | None = None, loops: bool = True
    ) -> Backward:
        """With `loops`, one parameter of a repeated block may stand for that of every copy."""
        key = _random_key(counter(names.STEP))
        if not isinstance(self.network, Ensemble):
            return self._backward(phase, rows, total, key, loops)
        alone = self._backward(phase, rows, total, member_key(key), loops=False)
        return alone.stacked(self.network)

    def _backward(
        self, phase: int, rows: Size, total: Size | None, key: Node, loops: bool
    ) -> Backward:
        """Of one network, or of one member of an ensemble."""
        network, objective = member_of(self.network), self.objective
        start, numbers = counter(names.CURSOR), self.hyperparameters
        mode = Mode(training=True, key=key, hyperparameters=numbers, loops=loops)
        if total is not None:
            first_row = counter(names.FIRST_ROW)
            start += first_row
            mode = replace(
                mode,
                first_row=first_row,
                total_rows=total,
                sum_over_ranks=partial(ops.all_reduce, "add"),
            )
        if self.gathers:
            batch = shuffled_batch(self.feeds["train"], start, rows)
        else:
            batch = handed_batch("train", self.feeds["train"], rows)
        values, buffers = self._run(network, batch, mode, [])
        if isinstance(self.network, Ensemble) and self.network.folds:
            objective, masks = without_own_fold(self.network, objective, batch.seen | values)
            values |= masks

        sums = objective.sums(values, batch.seen, numbers)
        with layer_scope("loss"):
            first, *others = (
                numbers.at("loss", n).input("weight", term.weight) * _mean(sums[n], rows, total)
                for n, term in enumerate(self.objective.terms)
            )
            loss = sum(others, first)
        forward = Graph({names.LOSS: loss})
        read = forward.inputs
        trainable = (each for each in network.parameters if each.trainable)
        weights = {each: read[each.name] for each in trainable if each.name in read}
        carried = [x for x in forward.nodes if isinstance(x.op, Carried)]
        sources = [*weights.values(), *carried]
        found = dict(zip(sources, gradients(loss, sources), strict=True))
        buffers = {**buffers, **dict(back_edge(x, found[x]) for x in carried)}
        # PyTorch leaves a parameter with no gradient alone: it does not even decay.
        by_parameter = {p: found[x] for p, x in weights.items() if not _is_zero(found[x])}
        if not by_parameter:
            raise OptionError("depends on no trainable parameter, so nothing would learn", "loss")
        # Ranks add up a repeated block's gradients in a loop of its own, after the backward one.
        copies = (copies_of(weights[p]) for p in by_parameter)
        sweeps = [Sweep(each, 1 if total is None else 2) if each else None for each in copies]
        if total is not None:
            loss, *totals = sum_over_ranks([loss, *by_parameter.values()], [None, *sweeps])
            by_parameter = dict(zip(by_parameter, totals, strict=True))
        if norm := self.optimizers[phase].clip_grad_norm:
            with layer_scope("optimizer"):
                most = numbers.at("optimizer", phase).input("clip_grad_norm", norm)
                shorter = clipped(list(by_parameter.values()), sweeps, most)
            by_parameter = dict(zip(by_parameter, shorter, strict=True))
        return Backward(loss, by_parameter, {p: weights[p] for p in by_parameter}, buffers)

    def _scored(self, split: str, batch: Batch, also: list[str]) -> dict[str, Node]:
        """The layers as they predict, but for noise that is a target: zero would be too easy."""
        key = _random_key(-1 - SPLITS.index(split))  # which no step has
        folds = batch.seen.get(FOLD) if split == "validation" else None
        mode = Mode(key=key, first_row=counter(names.FIRST_ROW), folds=folds)
        run = partial(self._run, self.network, batch)
        values, _ = run(replace(mode, loops=True), also)
        if drawing_layers(Graph(values).nodes):
            values, _ = run(mode, also)  # a copy's noise may be a target, and no other's
            drawing = drawing_layers(Graph(values).nodes)
            weights = {each.name for each in self.network.parameters if each.trainable}
            noiseless = drawing - target_noise(self.objective, values, weights)
            values, _ = run(replace(mode, noiseless=noiseless), also)
        return values

    def _run(
        self, network: Network, batch: Batch, mode: Mode, also: list[str]
    ) -> tuple[dict[str, Node], Mapping[str, Node]]:
        inputs = {port.name: batch.seen[port.name] for port in network.inputs}
        forward = network.forward(inputs, mode, batch.raw, [*self.objective.layers, *also])
        return dict(forward.values), forward.updates

    def _rate(self, phase: int) -> Node:
        rate = ops.input(names.LEARNING_RATE, (), self.dtype)
        if (schedule := self.optimizers[phase].schedule) is None:
            return rate
        step = counter(names.STEP) - counter(names.PHASE_START)
        times = step, counter(names.PHASE_STEPS), step / counter(names.EPOCH_STEPS)
        clock = Clock(*(ops.cast(x, self.dtype) for x in times))
        return schedule.rate(rate, clock, self.hyperparameters.at("optimizer", phase, "schedule"))

    def _bookkeeping(self, loss: Node, rows: Size) -> dict[str, Node]:
        taken, diverged = counter(names.STEP) + 1, counter(names.DIVERGED)
        finite = ops.abs(loss) <= float(np.finfo(self.dtype).max)
        return {
            names.LOSS: loss,
            names.LOSS_SUM: ops.input(names.LOSS_SUM, (), self.dtype) + loss * rows,
            names.DIVERGED: ops.where(finite | (diverged > 0), diverged, taken),
            names.STEP: taken,
            **({names.CURSOR: counter(names.CURSOR) + rows} if self.gathers else {}),
        }


def _random_key(step: Node | int) -> Node:
    with part_scope("random key"):
        return counter(names.SEED) * SEED_SPACING + step


def _mean(term: Sum, rows: Size, total: Size | None) -> Node:
    """This rank's part of a term's mean over the whole batch. The ranks' parts add up to it."""
    if not isinstance(term.count, Node):
        mine, whole = (1, 1) if total is None else (rows, total)
        return term.total * (ops.full_like(term.total, mine) / (whole * maximum(term.count, 1)))
    count = ops.detach(term.count)
    if total is not None:
        count = ops.all_reduce("add", count)
    return term.total / ops.where(count > 0, count, 1)


def _is_zero(x: Node) -> bool:
    return isinstance(x.op, Fill) and x.op.value == 0
