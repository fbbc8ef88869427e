"""Runs a case here and in PyTorch from the same weights, giving results under the same names."""

import numpy as np

from dslc.autodiff import gradients
from dslc.ir import Graph, ops
from dslc.nn.network import Mode
from dslc_runtime.storage.weights import as_state_dict


def state_of(case, model, dtype):
    """Inputs, parameters and a cotangent. No parameter keeps a value that would hide a fault."""
    random = np.random.default_rng(1)
    state = case.arrays(dtype)
    for name, values in model.initial_values(seed=0).items():
        noise = random.uniform(-0.3, 0.3, values.shape) if values.dtype.kind == "f" else 2
        state[name] = np.asarray(values + noise, values.dtype)
    state["cotangent"] = random.normal(size=model.summary(3)[-1].shape).astype(dtype)
    return state


def variables(model):
    floats = [port.name for port in model.inputs if port.dtype.kind == "f"]
    return floats + [each.name for each in model.parameters if each.trainable]


def graph_of(model, state, training=True, order=1):
    """The output, the buffers' next values and, `order` times over, the gradient of a scalar."""
    nodes = {name: ops.input(name, values.shape, values.dtype) for name, values in state.items()}
    inputs = {port.name: nodes[port.name] for port in model.inputs}
    forward = model.forward(inputs, Mode(training, ops.full((), 1, "int32")))
    (y,) = forward.outputs.values()
    read = {**nodes, **Graph({"y": y}).inputs}
    results = {"output": y, **{f"next {name}": x for name, x in forward.updates.items()}}
    scalar, names = ops.sum(y * nodes["cotangent"]), variables(model)
    for level in range(1, order + 1):
        found = gradients(scalar, [read[name] for name in names])
        results |= {f"d{level} {name}": g for name, g in zip(names, found, strict=True)}
        scalar = sum(ops.sum(ops.sin(g)) for g in found)
    return Graph(results)


def module_of(case, model, state, dtype):
    import torch

    from tests.oracle.model import TorchModel

    module = TorchModel(case.spec(dtype))
    own = {each.name: torch.tensor(state[each.name]) for each in model.parameters}
    module.load_state_dict(as_state_dict(own, model.aliases))
    return module


def torch_results(case, model, state, training=True, order=1):
    """What `graph_of` should give. Computed in float64, whatever the model's dtype."""
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    module = module_of(case, model, state, "float64").train(training)
    tensors = {
        name: torch.tensor(x, dtype=torch.float64, requires_grad=True)
        if x.dtype.kind == "f"
        else torch.tensor(x)
        for name, x in state.items()
    }
    with sdpa_kernel(SDPBackend.MATH):  # the fused ones have no second derivative
        (y,) = module(*(tensors[port.name] for port in model.inputs)).values()
    changed = {n: x for n, x in module.named_buffers() if not np.array_equal(x, state[n])}
    results = {"output": y, **{f"next {name}": x for name, x in changed.items()}}
    leaves = {port.name: tensors[port.name] for port in model.inputs} | dict(
        module.named_parameters()
    )
    leaves = {name: x for name, x in leaves.items() if x.requires_grad}
    scalar = (y * tensors["cotangent"]).sum()
    for level in range(1, order + 1):
        found = torch.autograd.grad(
            scalar, list(leaves.values()), create_graph=True, materialize_grads=True
        )
        results |= {f"d{level} {name}": g for name, g in zip(leaves, found, strict=True)}
        scalar = sum(g.sin().sum() for g in found)
    return {name: x.detach().numpy() for name, x in results.items()}


def assert_same(found, expected, tolerance):
    """Each tensor, to a share of its largest value."""
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        assert found[name].shape == values.shape, name
        assert np.isfinite(values).all(), name
        scale = max(1.0, float(np.abs(values).max()))
        np.testing.assert_allclose(found[name], values, 0, tolerance * scale, err_msg=name)
