"""Training steps in JAX: a jitted step, and a jitted scan over steps, with donated state."""

import itertools
import re
from functools import partial

import jax
import jax.numpy as jnp

from tests.bench import jax_layers

FLOPS_PER_SCAN = 5e8  # enough to hide the cost of a call
LONGEST_SCAN = 4096


def forms(problem, threads, device):
    """XLA takes its threads from the cores that the process may use."""
    jax.config.update("jax_platforms", device)
    jax.config.update("jax_default_matmul_precision", "highest")
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    derivatives = {"": jax_layers.reverse_derivative}
    scalar_rows = all(x.shape[2:] == (1,) for x in problem.batches.values())
    if scalar_rows and re.search(r"\bd\(", str(problem.spec["layers"])):
        derivatives[", forward mode"] = jax_layers.forward_derivative
    return {
        name + mode: partial(loop, problem, step_function(problem, derivative))
        for name, loop in (("step", jitted_steps), ("scan", scanned_steps))
        for mode, derivative in derivatives.items()
    }


def term(values, output, kind, prediction=None, target="target", weight=1):
    y = values[prediction or output]
    wanted = values[target] if isinstance(target, str) else target
    if kind == "mse":
        return weight * ((y - wanted) ** 2).mean()
    if kind == "cross_entropy":
        return -weight * jnp.take_along_axis(jax.nn.log_softmax(y), wanted[..., None], -1).mean()
    raise NotImplementedError(kind)


def sgd(rate, weight, gradient, moments, count):
    return weight - rate * gradient, moments


def adam(rate, weight, gradient, moments, count, weight_decay=0):
    m = 0.9 * moments[0] + 0.1 * gradient
    v = 0.999 * moments[1] + 0.001 * gradient**2
    change = rate / (1 - 0.9**count) * m / (jnp.sqrt(v / (1 - 0.999**count)) + 1e-8)
    return weight * (1 - rate * weight_decay) - change, (m, v)


OPTIMIZERS = {"sgd": sgd, "adam": adam, "adamw": partial(adam, weight_decay=0.01)}


def step_function(problem, derivative):
    kind, rate, options = problem.optimizer

    def loss_of(weights, batch):
        inputs = {name: batch[name] for name in problem.input_names}
        values = jax_layers.values_of(problem.spec["layers"], weights, inputs, derivative)
        output = problem.spec.get("outputs", [list(values)[-1]])[0]
        return sum(term({**values, **batch}, output, **each) for each in problem.loss_terms)

    def step(state, batch):
        weights, moments, count = state
        loss, gradients = jax.value_and_grad(loss_of)(weights, batch)
        update = partial(OPTIMIZERS[kind], rate, count=count + 1, **options)
        updated = {name: update(weights[name], gradients[name], moments[name]) for name in weights}
        weights, moments = ({name: pair[n] for name, pair in updated.items()} for n in (0, 1))
        return (weights, moments, count + 1), loss

    return step


def initial_state(problem):
    weights = {name: jnp.array(jax_layers.stored_weight(x)) for name, x in problem.weights.items()}
    each = 0 if problem.optimizer[0] == "sgd" else 2
    moments = {name: tuple(jnp.zeros_like(x) for _ in range(each)) for name, x in weights.items()}
    return weights, moments, jnp.zeros((), jnp.int32)


def channels_last(batches):
    return {name: x.transpose(0, 1, 3, 4, 2) if x.ndim == 5 else x for name, x in batches.items()}


def jitted_steps(problem, step):
    state, step = initial_state(problem), jax.jit(step, donate_argnums=0)
    stacked = channels_last(problem.batches)
    batches = itertools.cycle(
        [{name: jax.device_put(x[n]) for name, x in stacked.items()} for n in range(problem.count)]
    )

    def take(count):
        nonlocal state
        for batch in itertools.islice(batches, count):
            state, loss = step(state, batch)
        jax.block_until_ready(state)
        return count, float(loss)

    return take


def scanned_steps(problem, step):
    length = int(min(max(FLOPS_PER_SCAN // max(problem.flops, 1), 2), LONGEST_SCAN))
    state, stacked = initial_state(problem), jax.device_put(channels_last(problem.batches))

    @partial(jax.jit, donate_argnums=0)
    def scan(state, stacked):
        def body(state, _):
            return step(state, {name: x[state[2] % len(x)] for name, x in stacked.items()})

        state, losses = jax.lax.scan(body, state, length=length)
        return state, losses[-1]

    def take(count):
        nonlocal state
        calls = -(-count // length)
        for _ in range(calls):
            state, loss = scan(state, stacked)
        jax.block_until_ready(state)
        return calls * length, float(loss)

    return take
