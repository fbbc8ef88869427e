"""Training steps in PyTorch: eager with a fused optimizer, and compiled."""

import itertools
from functools import partial

import torch
import torch.nn.functional as F

from tests.oracle.model import TorchModel

OPTIMIZERS = {
    "sgd": partial(torch.optim.SGD, fused=True),
    "adam": partial(torch.optim.Adam, fused=True),
    "adamw": partial(torch.optim.AdamW, fused=True),
    "rmsprop": partial(torch.optim.RMSprop, foreach=True),
}
LOSSES = {
    "mse": F.mse_loss,
    "l1": F.l1_loss,
    "huber": F.huber_loss,
    "bce_with_logits": F.binary_cross_entropy_with_logits,
    "cross_entropy": F.cross_entropy,
}


class Objective(torch.nn.Module):
    """From a batch to the loss."""

    def __init__(self, problem, device):
        super().__init__()
        self.input_names, self.terms = problem.input_names, problem.loss_terms
        self.is_mixed = problem.spec["model"].get("mixed_precision") == "bfloat16"
        self.device = device
        self.model = TorchModel(problem.spec, problem.sizes)
        weights = {name: torch.from_numpy(x) for name, x in problem.weights.items()}
        self.model.load_state_dict(weights, strict=False)  # a shared tensor has one name here
        self.model.to(device)
        for module in self.model.modules():
            if isinstance(module, torch.nn.Conv2d | torch.nn.ConvTranspose2d):
                module.to(memory_format=torch.channels_last)

    def forward(self, batch):
        if not self.is_mixed:
            return self.loss(batch)
        with torch.autocast(self.device, torch.bfloat16):
            return self.loss(batch)

    def loss(self, batch):
        values = {**self.model.values(*[batch[name] for name in self.input_names]), **batch}
        first, *others = [self.term(values, **term) for term in self.terms]
        return sum(others, first)

    def term(self, values, kind, prediction=None, target="target", weight=1, mask=None, **options):
        y = values[prediction or self.model.output_names[0]]
        if kind == "mean":
            return weight * y.mean()
        wanted = values[target] if isinstance(target, str) else torch.full_like(y, target)
        if mask is not None:
            y, wanted = y[values[mask]], wanted[values[mask]]
        if kind == "cross_entropy" and y.ndim > 2:
            y, wanted = y.flatten(0, -2), wanted.flatten(0, y.ndim - 2)
        loss = LOSSES[kind](y, wanted, **options)
        return loss if weight == 1 else weight * loss


def eager_forms(problem, threads, device):
    configure(threads)
    return {"fused optimizer": lambda: steps(problem, device, module_step)}


def compiled_forms(problem, threads, device):
    configure(threads)
    torch.compiler.reset()
    makers = {"module": partial(module_step, wrap=compiled), "whole step": whole_step}
    if device == "cuda":
        makers |= {
            "module, CUDA graphs": with_cuda_graphs(module_step),
            "whole step, CUDA graphs": with_cuda_graphs(whole_step),
        }
    return {name: partial(steps, problem, device, make_step) for name, make_step in makers.items()}


def configure(threads):
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    torch.backends.fp32_precision = "ieee"
    torch.backends.cudnn.benchmark = True


def compiled(function, mode=None):
    return torch.compile(function, dynamic=False, mode=mode)


def with_cuda_graphs(make_step):
    def make_replayed_step(*arguments):
        step = make_step(*arguments, wrap=partial(compiled, mode="reduce-overhead"))

        def replayed_step(batch):
            torch.compiler.cudagraph_mark_step_begin()
            return step(batch)

        return replayed_step

    return make_replayed_step


def steps(problem, device, make_step):
    batches = [
        {name: tensor_of(x[n], device) for name, x in problem.batches.items()}
        for n in range(problem.count)
    ]
    step = make_step(Objective(problem, device), problem.optimizer, batches[0])
    endless = itertools.cycle(batches)

    def take(count):
        for batch in itertools.islice(endless, count):
            loss = step(batch)
        return count, loss.item()

    return take


def tensor_of(array, device):
    layout = torch.channels_last if array.ndim == 4 else torch.contiguous_format
    return torch.from_numpy(array).to(device, memory_format=layout, copy=True)


def module_step(objective, settings, example, wrap=None, cosine_steps=None):
    """The loop as it is usually written."""
    kind, rate, options = settings
    clip = options.pop("clip_grad_norm", None)
    parameters = [p for p in objective.parameters() if p.requires_grad]
    optimizer = OPTIMIZERS[kind](parameters, rate, **options)
    schedule = cosine_steps and torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, cosine_steps)
    loss_of = wrap(objective) if wrap else objective

    def step(batch):
        optimizer.zero_grad()
        loss = loss_of(batch)
        loss.backward(inputs=parameters)  # not for the inputs that `d()` tracks
        if clip:
            torch.nn.utils.clip_grad_norm_(parameters, clip)
        optimizer.step()
        if schedule:
            schedule.step()
        return loss

    return step


def whole_step(objective, settings, example, wrap=compiled):
    """Loss, gradients and update as one graph. Tracing first gets `d()` past `torch.compile`."""
    from torch.fx.experimental.proxy_tensor import make_fx

    kind, rate, options = settings
    if kind not in ("sgd", "adam") or options:
        raise NotImplementedError("only plain sgd and adam are written out")
    if any(isinstance(module, torch.nn.RNNBase) for module in objective.modules()):
        raise NotImplementedError("it does not compile recurrent layers")
    weights = {name: p.detach() for name, p in objective.named_parameters() if p.requires_grad}
    moments = [(torch.zeros_like(p), torch.zeros_like(p)) for p in weights.values()]
    count = torch.zeros((), device=moments[0][0].device)

    def step(weights, moments, count, batch):
        tracked = {name: p.detach().requires_grad_() for name, p in weights.items()}
        with torch.enable_grad():
            loss = torch.func.functional_call(objective, tracked, (batch,))
            gradients = torch.autograd.grad(loss, list(tracked.values()))
        with torch.no_grad():
            count += 1
            for p, g, (m, v) in zip(weights.values(), gradients, moments, strict=True):
                if kind == "adam":
                    m.lerp_(g, 0.1)
                    v.lerp_(g * g, 0.001)
                    g = m / (1 - 0.9**count) / ((v / (1 - 0.999**count)).sqrt() + 1e-8)
                p.sub_(rate * g)
        return loss.detach()

    state = (weights, moments, count)
    if count.is_cuda:  # a CUDA graph may change only the inputs that never move
        torch.utils._pytree.tree_map(torch._dynamo.mark_static_address, state)
    graph = wrap(make_fx(step)(*torch.utils._pytree.tree_map(torch.clone, state), example))
    return torch.no_grad()(partial(graph, *state))
