"""What the fused kernel's extras cost beside the plain LSTM, and how long a new shape takes to compile.

python -m benchmarks.gpu_variants
"""

import os
import tempfile
import time
from functools import partial
from unittest import mock

import torch

import rnnkit as rk
from benchmarks import timing
from benchmarks.workloads import GPU, Workload


def extras(workload: Workload) -> str:
    """Padded input, with lengths on the host unless they are said to be on the GPU."""
    x = torch.from_numpy(workload.padded_input()).cuda()
    lengths = workload.lengths() if workload.ragged else None
    plain, peepholes = (workload.layer(device="cuda", peepholes=each) for each in (False, True))
    calls = {
        "plain": partial(plain, x, lengths=lengths),
        "peepholes": partial(peepholes, x, lengths=lengths),
        "resets": partial(plain, x, lengths=lengths, resets=torch.rand(x.shape[:2], device="cuda") < 0.02),
        "lengths on the GPU": partial(plain, x, lengths=torch.from_numpy(workload.lengths()).cuda()),
    }
    for call in calls.values():
        call()
    contenders = [timing.Contender(name, call, wait=torch.cuda.synchronize) for name, call in calls.items()]
    base, *others = timing.race(contenders, 0.2, 3)
    costs = (f"{name} {seconds / base - 1:+4.0%}" for name, seconds in zip(list(calls)[1:], others, strict=True))
    return f"{workload.name:9} plain {1e3 * base:6.3f} ms, {', '.join(costs)}"


def first_call_seconds(workload: Workload) -> float:
    """To plan and compile a shape that is neither loaded nor on disk, upload the weights, and run a step."""
    net, x = workload.layer(device="cuda", peepholes=True), torch.zeros(1, workload.input_size, device="cuda")
    with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, RNNKIT_CACHE_DIR=empty):
        start = time.perf_counter()
        net(x)
        torch.cuda.synchronize()
        return time.perf_counter() - start


def main() -> None:
    rk.LSTM(16, 2, device="cuda")(torch.zeros(9999, 16, device="cuda"))  # loads what all shapes share
    workloads = [workload for workload in GPU if workload.cell == "LSTM" and not workload.streaming]
    for (hidden, directions), workload in {(each.hidden_size, each.directions): each for each in workloads}.items():
        print(f"hidden {hidden}, directions {directions}: first call {first_call_seconds(workload):.1f} s")
    with torch.inference_mode():
        for workload in workloads:
            print(extras(workload))


if __name__ == "__main__":
    main()
