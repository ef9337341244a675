"""Each library's ways to run a workload on the CPU, with its arguments made beforehand in its own form."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import rnnkit as rk
from benchmarks import twins
from benchmarks.timing import Contender, nothing
from benchmarks.workloads import Workload

SENTENCE_BATCHES = 4  # a ragged row runs this many different batches in turn


class Job:
    """A workload's weights and data, the same for every library."""

    def __init__(self, workload: Workload) -> None:
        self.workload, self.net = workload, workload.layer()
        seeds = range(SENTENCE_BATCHES if workload.ragged else 1)
        self.batches = [(workload.padded_input(seed), workload.lengths(seed)) for seed in seeds]
        self.state = workload.state() if workload.streaming else ()
        self.flops = sum(map(workload.flops, seeds))


class Way(NamedTuple):
    contender: Contender  # runs every batch of the job
    first_output: Callable[[], NDArray[Any]]  # y [steps, batch, width] of the first batch
    honours_lengths: bool = True


Form = Callable[[int], Way]  # from a thread count


def way_of(
    name: str,
    calls: Sequence[Callable[[], Any]],
    read: Callable[[Any], Any],
    prepare: Callable[[], Any] = nothing,
    honours_lengths: bool = True,
) -> Way:
    run = calls[0] if len(calls) == 1 else lambda: [call() for call in calls]
    return Way(Contender(name, run, prepare), lambda: np.array(read(calls[0]())), honours_lengths)


def _public(state: Any) -> Any:
    return state[0] if len(state) == 1 else tuple(state)


def rnnkit_forms(job: Job) -> Iterator[Form]:
    def form(threads: int) -> Way:
        net = job.net.to("cpu")
        calls: list[Callable[[], Any]]
        read: Callable[[Any], Any]
        if job.workload.streaming:
            calls, read = [partial(net.step, x[0], _public(job.state)) for x, _ in job.batches], lambda y: y[None]
        elif job.workload.ragged:
            calls, read = [partial(net, rk.unpad(x, lengths)) for x, lengths in job.batches], rk.pad
        else:
            calls, read = [partial(net, x) for x, _ in job.batches], np.asarray
        return way_of(f"{threads}t", calls, lambda result: read(result[0]), partial(rk.set_num_threads, threads))

    yield form


def torch_way(name: str, calls: list[Any], read: Callable[[Any], Any], honours_lengths: bool, threads: int) -> Way:
    import torch

    prepare = partial(torch.set_num_threads, threads)
    return way_of(f"{threads}t{name}", calls, lambda result: read(result).numpy(), prepare, honours_lengths)


def accelerated(forms: Callable[..., Iterator[Form]], job: Job) -> Iterator[Form]:
    import rnnkit.torch

    yield list(forms(job, rnnkit.torch.accelerate))[-1]


def module_forms(job: Job, convert: Callable[[Any], Any] = lambda module: module) -> Iterator[Form]:
    """Of the torch.nn module, after `convert`. The last honours lengths."""
    import torch
    from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

    module, workload = convert(twins.torch_module(job.net)), job.workload
    state = [torch.from_numpy(part) for part in job.state]
    batches = [(torch.from_numpy(x), torch.from_numpy(lengths)) for x, lengths in job.batches]

    calls = [partial(module, x, _public(state) if state else None) for x, _ in batches]
    yield partial(torch_way, " padded" * workload.ragged, calls, lambda result: result[0], not workload.ragged)
    if workload.ragged:
        calls = [partial(module, pack_padded_sequence(*batch, enforce_sorted=False)) for batch in batches]
        yield partial(torch_way, " packed", calls, lambda result: pad_packed_sequence(result[0])[0], True)


def torch_forms(job: Job) -> Iterator[Form]:
    import torch

    yield from module_forms(job)
    workload = job.workload
    if workload.streaming and "proj_size" not in workload.options:
        module, state = twins.torch_module(job.net), [torch.from_numpy(part) for part in job.state]
        name = f"rnn_{module.nonlinearity}" if workload.cell == "RNN" else workload.cell.lower()
        cell = getattr(torch, f"{name}_cell")  # what nn.LSTMCell and nn.GRUCell call
        layers = [(_public([part[k] for part in state]), *weights) for k, weights in enumerate(module.all_weights)]

        def step(x: Any) -> Any:
            for arguments in layers:
                x = cell(x, *arguments)
                x = x[0] if isinstance(x, tuple) else x
            return x

        yield partial(
            torch_way, " cell", [partial(step, torch.from_numpy(job.batches[0][0][0]))], lambda y: y[None], True
        )


def _onnx_forms(job: Job, load: Callable[[bytes, int], Callable[[Any], Any]]) -> Iterator[Form]:
    workload = job.workload

    def form(model: bytes, with_lengths: bool, threads: int) -> Way:
        run = load(model, threads)
        calls: list[Callable[[], Any]] = [
            partial(run, twins.onnx_feed(x, lengths if with_lengths else None, job.state, workload.num_layers))
            for x, lengths in job.batches
        ]
        name = " lengths" if with_lengths else " padded" * workload.ragged
        return way_of(
            f"{threads}t{name}", calls, lambda result: result[0], nothing, with_lengths or not workload.ragged
        )

    for with_lengths in (True, False) if workload.ragged else (False,):
        model = twins.onnx_model(job.net, workload.steps or "steps", workload.batch, with_lengths, workload.streaming)
        yield partial(form, model, with_lengths)


def onnxruntime_forms(job: Job) -> Iterator[Form]:
    return _onnx_forms(job, lambda model, threads: partial(twins.onnxruntime_session(model, threads).run, None))


def openvino_forms(job: Job) -> Iterator[Form]:
    import openvino

    def load(model: bytes, threads: int) -> Callable[[Any], Any]:
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_HYPER_THREADING": True,  # or it may take fewer threads than it is offered
            "ENABLE_CPU_PINNING": False,  # the calling thread is shared with the other libraries
        }
        core = openvino.Core()
        request = core.compile_model(core.read_model(model), "CPU", settings).create_infer_request()
        return partial(request.infer, share_inputs=True, share_outputs=True)

    return _onnx_forms(job, load)


# By the name of the library's module.
FORMS: dict[str, Callable[[Job], Iterator[Form]]] = {
    "rnnkit": rnnkit_forms,
    "torch": torch_forms,
    "onnxruntime": onnxruntime_forms,
    "openvino": openvino_forms,
}
