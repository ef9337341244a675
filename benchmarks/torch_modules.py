"""rnnkit.torch's modules against torch.nn's, both under PyTorch's default settings, in float32 with live weights.

Training is forward and backward, to the gradients of the input and all parameters. "between" puts the module between
two linear layers, and in training adds a loss and an optimizer's step; the whole model is timed. Ragged rows come
packed, and torch.nn also gets them padded if that is faster. Results are compared before anything is timed.
"""

import argparse
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

import rnnkit.torch
from benchmarks import timing, workloads
from benchmarks.cpu_peers import SENTENCE_BATCHES
from benchmarks.workloads import Workload

MODES = ("inference", "training", "inference-between", "training-between")
AGREEMENT = {"cpu": 5e-5, "cuda": 5e-3}  # on the GPU, torch.nn uses TF32 by default
PEERS = {"torch", "padded"}
OUTER_WIDTH = 64  # of the model's input and output


def values(x: Any) -> Tensor:
    return x.data if isinstance(x, PackedSequence) else x


def applied(layer: nn.Module, x: Any) -> Any:
    return x._replace(data=layer(x.data)) if isinstance(x, PackedSequence) else layer(x)


class Between(nn.Module):
    def __init__(self, rnn: nn.RNNBase) -> None:
        super().__init__()
        self.before, self.rnn = nn.Sequential(nn.Linear(OUTER_WIDTH, rnn.input_size), nn.Tanh()), rnn
        self.after = nn.Linear(rnn.hidden_size * (1 + rnn.bidirectional), OUTER_WIDTH)

    def forward(self, x: Any, state: Any) -> tuple[Any, Any]:
        y, state = self.rnn(applied(self.before, x), state)
        return applied(self.after, y), state


def model_of(contender: str, workload: Workload, mode: str, device: str) -> nn.Module:
    torch.manual_seed(0)
    with torch.device(device):
        sizes = (workload.input_size, workload.hidden_size, workload.num_layers)
        module = getattr(nn, workload.cell)(*sizes, bidirectional=workload.bidirectional)
        model = Between(module) if "between" in mode else module
    return model if contender in PEERS else rnnkit.torch.accelerate(model, tf32=contender == "tf32")


def batches(workload: Workload, width: int, packed: bool, device: str) -> list[Any]:
    made = []
    for seed in range(SENTENCE_BATCHES if workload.ragged else 1):
        lengths, generator = torch.from_numpy(workload.lengths(seed)), torch.Generator(device).manual_seed(seed)
        x = torch.randn(int(lengths.max()), workload.batch, width, generator=generator, device=device)
        made.append(pack_padded_sequence(x, lengths, enforce_sorted=False) if packed else x)
    return made


def calls_of(model: nn.Module, workload: Workload, mode: str, packed: bool, device: str) -> list[Callable[[], Tensor]]:
    """One for each batch. Each returns y, or in training a gradient that has passed through the whole module."""
    parts = [torch.from_numpy(part).to(device) for part in workload.state()]
    state = None if not workload.streaming else tuple(parts) if len(parts) == 2 else parts[0]
    inputs = batches(workload, OUTER_WIDTH if "between" in mode else workload.input_size, packed, device)
    parameters = list(model.train("training" in mode).parameters())

    def infer(x: Any) -> Tensor:
        return values(model(x, state)[0])

    def differentiate(x: Any, dy: Any) -> Tensor:
        return torch.autograd.grad(values(model(x, state)[0]), [values(x), *parameters], values(dy))[0]

    def optimize(optimizer: torch.optim.Optimizer, x: Any) -> Tensor:
        optimizer.zero_grad()
        nn.functional.mse_loss(values(model(x, state)[0]), values(x)).backward()
        optimizer.step()
        return parameters[0].grad

    if mode == "training-between":
        return [partial(optimize, torch.optim.SGD(parameters, lr=1e-3), x) for x in inputs]
    if mode == "training":
        for x in inputs:
            values(x).requires_grad_()
        gradients = batches(workload, workload.directions * workload.hidden_size, packed, device)
        return [partial(differentiate, x, dy) for x, dy in zip(inputs, gradients, strict=True)]
    return [partial(infer, x) for x in inputs]


def measure(workload: Workload, mode: str, options: argparse.Namespace) -> dict[str, float]:
    """Each contender's seconds for one batch."""
    device = options.device
    forms = {"torch": workload.ragged, "rnnkit": workload.ragged}  # whether each gets packed input
    forms |= ({"padded": False} if workload.ragged else {}) | ({"tf32": workload.ragged} if options.tf32 else {})
    calls = {
        name: calls_of(model_of(name, workload, mode, device), workload, mode, forms[name], device) for name in forms
    }
    wait = torch.cuda.synchronize if device == "cuda" else timing.nothing
    with torch.inference_mode("inference" in mode):
        firsts = {name: torch.cat([call().flatten() for call in each]) for name, each in calls.items()}
        for name in firsts.keys() - PEERS:
            error = float((firsts[name] - firsts["torch"]).abs().max() / firsts["torch"].abs().max())
            if not error <= AGREEMENT[device]:
                raise SystemExit(f"{workload.name}, {mode}: {name} and torch.nn differ by {error:.1e}")
        runs = {name: each[0] if len(each) == 1 else partial(_run_all, each) for name, each in calls.items()}
        contenders = [timing.Contender(name, run, wait=wait) for name, run in runs.items()]
        times = timing.race(contenders, options.seconds, options.rounds)
    return {name: seconds / len(calls[name]) for name, seconds in zip(calls, times, strict=True)}


def _run_all(calls: list[Callable[[], Tensor]]) -> None:
    for call in calls:
        call()


def report(mode: str, table: list[Workload], options: argparse.Namespace) -> None:
    print(f"{mode:<46}torch.nn, ms      rnnkit, ms  speed-up{'  with tf32=True' * options.tf32}")
    speedups = {}
    for workload in table:
        times = measure(workload, mode, options)
        peer = min(times.keys() & PEERS, key=times.__getitem__)
        speedups[workload.name] = times[peer] / times["rnnkit"]
        form = "" if not workload.ragged else "padded" if peer == "padded" else "packed"
        row = f"{workload.name:<13}{workload!s:<33}{1e3 * times[peer]:9.4f} {form:<7}{1e3 * times['rnnkit']:9.4f}"
        tf32 = f"{times[peer] / times['tf32']:9.2f}x" if options.tf32 else ""
        print(f"{row}{speedups[workload.name]:10.2f}x{tf32}", flush=True)
    worst, mean = min(speedups, key=speedups.__getitem__), statistics.geometric_mean(speedups.values())
    print(f"Geometric mean {mean:.2f}x; the lowest row is {worst}, at {speedups[worst]:.2f}x.\n")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.torch_modules", description=__doc__)
    parser.add_argument("--device", choices=AGREEMENT, default="cpu")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES, metavar="MODE", help=", ".join(MODES))
    parser.add_argument("--rows", nargs="+", metavar="ROW", help="default: all of the device's table")
    parser.add_argument("--tf32", action="store_true", help="also time rnnkit with tf32=True")
    parser.add_argument("--seconds", type=float, default=1.0, help="of timing for each row (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=3, help="turns of each library (default: %(default)s)")
    options = parser.parse_args()
    rows = {workload.name: workload for workload in (workloads.CPU if options.device == "cpu" else workloads.GPU)}
    if unknown := set(options.rows or ()) - rows.keys():
        parser.error(f"--rows: expected some of {', '.join(rows)}, got {', '.join(sorted(unknown))}")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda needs a GPU, and a PyTorch built for CUDA")
    place = torch.cuda.get_device_name() if options.device == "cuda" else f"{torch.get_num_threads()} threads"
    print(f"PyTorch {torch.__version__}, {place}\n")
    for mode in options.modes:
        report(mode, [rows[name] for name in options.rows or rows], options)


if __name__ == "__main__":
    main()
