"""Each library's ways to run a workload forward and backward on the CPU, to the gradients of x and all parameters."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rnnkit as rk
from benchmarks import twins
from benchmarks.cpu_peers import Form, Job, Way, torch_way, way_of


def _batches(job: Job) -> list[tuple[NDArray[Any], NDArray[Any], NDArray[Any]]]:
    """x, the gradient of y, and the lengths."""
    random, width = np.random.default_rng(1), job.workload.directions * job.workload.width
    return [(x, random.standard_normal((*x.shape[:2], width), x.dtype), lengths) for x, lengths in job.batches]


def rnnkit_forms(job: Job, new_weights: bool = False) -> Iterator[Form]:
    """With `new_weights`, each call first loads the weights, as after an optimizer's step."""
    ragged, batches = job.workload.ragged, _batches(job)
    pairs = [(rk.unpad(x, lengths), rk.unpad(dy, lengths)) if ragged else (x, dy) for x, dy, lengths in batches]
    weights = job.net.state_dict() if new_weights else None

    def train(net: rk.Layer, x: Any, dy: Any) -> Any:
        if weights:
            net.load_state_dict(weights)
        _, backward = net.vjp(x)
        return backward(dy, wrt=("x", "params")).x

    def form(threads: int) -> Way:
        net = job.net.to("cpu")
        calls = [partial(train, net, *pair) for pair in pairs]
        return way_of(f"{threads}t", calls, rk.pad if ragged else np.asarray, partial(rk.set_num_threads, threads))

    yield form


def torch_forms(job: Job, convert: Callable[[Any], Any] = lambda module: module) -> Iterator[Form]:
    import torch
    from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

    module, ragged = convert(twins.torch_module(job.net)).train(), job.workload.ragged
    batches = [tuple(map(torch.from_numpy, batch)) for batch in _batches(job)]

    def padded(x: Any, dy: Any) -> Any:
        return torch.autograd.grad(module(x)[0], [x, *module.parameters()], dy)[0]

    def packed(x: Any, dy: Any) -> Any:
        return x._replace(data=torch.autograd.grad(module(x)[0].data, [x.data, *module.parameters()], dy.data)[0])

    calls = [partial(padded, x.detach().requires_grad_(), dy) for x, dy, _ in batches]
    yield partial(torch_way, " padded" * ragged, calls, lambda dx: dx, not ragged)
    if ragged:
        pairs = [[pack_padded_sequence(a, lengths, enforce_sorted=False) for a in pair] for *pair, lengths in batches]
        calls = [partial(packed, x._replace(data=x.data.requires_grad_()), dy) for x, dy in pairs]
        yield partial(torch_way, " packed", calls, lambda dx: pad_packed_sequence(dx)[0], True)
