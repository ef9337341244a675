"""rk.scan's cost for each step, its growth with the rows, and its time beside a padded, masked loop."""

import argparse
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import rnnkit as rk
from benchmarks.timing import Contender, race
from benchmarks.workloads import sentence_lengths

Run = Callable[[], Any]


def sentences(count: int) -> Any:
    return np.random.default_rng(0).choice(sentence_lengths(), count, replace=False)


def ragged(lengths: Any, width: int) -> rk.Ragged:
    return rk.Ragged.from_lengths(np.random.default_rng(0).standard_normal((sum(lengths), width), np.float32), lengths)


def medians(seconds: float, *runs: Run) -> list[float]:
    for run in runs:
        run()
    return race([Contender("", run) for run in runs], seconds)


def idle(x: Any, state: Any) -> tuple[Any, Any]:
    return x, state


def idle_loop(steps: int) -> None:
    for _ in range(steps):
        idle(None, None)


def overhead(seconds: float) -> None:
    print("Microseconds that scan adds to each step on NumPy, sorting and copying included")
    print(f"{'batch':<32}{'state h':>10}{'state (h, c)':>14}")
    for name, lengths, width in (
        ("1 x 1000 steps", [1000], 128),
        ("8 x 1000 steps", [1000] * 8, 32),
        ("32 sentences", sentences(32), 32),
        ("32 sentences", sentences(32), 128),
    ):
        x, h, steps = ragged(lengths, width), np.zeros((len(lengths), width), np.float32), max(lengths)
        scans = [functools.partial(rk.scan, idle, x, state) for state in (h, (h, h))]
        bare, one, pair = medians(seconds, functools.partial(idle_loop, steps), *scans)
        print(f"{f'{name}, width {width}':<32}{1e6 * (one - bare) / steps:>10.2f}{1e6 * (pair - bare) / steps:>14.2f}")


def masked_loop(step: Any, padded: Any, mask: Any, h: Any, library: Any) -> tuple[Any, Any]:
    outputs = []
    for x, real in zip(padded, mask, strict=True):
        y, new = step(x, h)
        h = library.where(real, new, h)
        outputs.append(y)
    return library.stack(outputs) * mask, h


def numpy_runs(x: rk.Ragged, width: int) -> tuple[Run, Run]:
    weight = np.random.default_rng(1).standard_normal((2, width, width), np.float32) / width

    def step(x: Any, h: Any) -> tuple[Any, Any]:
        h = np.tanh(x @ weight[0] + h @ weight[1])
        return h, h

    h, padded, mask = np.zeros((len(x), width), np.float32), rk.pad(x), real_steps(x)
    return lambda: rk.scan(step, x, h), lambda: masked_loop(step, padded, mask, h, np)


def torch_runs(x: rk.Ragged, width: int) -> tuple[Run, Run]:
    cell, h, mask = torch.nn.GRUCell(width, width), torch.zeros(len(x), width), torch.from_numpy(real_steps(x))
    rows, padded = (torch.from_numpy(array).requires_grad_() for array in (x.data, rk.pad(x)))

    def step(x: Any, h: Any) -> tuple[Any, Any]:
        h = cell(x, h)
        return h, h

    def gradients(y: Any, input: Any) -> Any:
        return torch.autograd.grad(y.sum(), [input, *cell.parameters()])

    return (
        lambda: gradients(rk.scan(step, x.with_data(rows), h)[0].data, rows),
        lambda: gradients(masked_loop(step, padded, mask, h, torch)[0], padded),
    )


def real_steps(x: rk.Ragged) -> Any:
    return (np.arange(x.lengths.max())[:, None] < x.lengths)[..., None]


def against_padding(seconds: float, width: int = 128) -> None:
    print(f"\nMilliseconds for a batch of sentences, width {width}; the padded loop gets its input already padded")
    print(f"{'step':<40}{'batch':>6}{'scan':>9}{'padded':>9}{'ratio':>7}")
    for name, runs in (("NumPy, tanh RNN", numpy_runs), ("PyTorch GRUCell, forward and backward", torch_runs)):
        for batch in (32, 256):
            ours, padded = medians(seconds, *runs(ragged(sentences(batch), width), width))
            print(f"{name:<40}{batch:>6}{1e3 * ours:>9.2f}{1e3 * padded:>9.2f}{padded / ours:>7.2f}")


def growth(seconds: float, width: int = 32) -> None:
    print(f"\nMicroseconds for each row, as 32 sentences are stretched, width {width}")
    print(f"{'rows':>8}{'NumPy':>9}{'PyTorch, forward and backward':>32}")
    for stretch in (1, 10, 100):
        x = ragged(stretch * sentences(32), width)
        forward, both = (
            1e6 * time / len(x.data) for time in medians(seconds, numpy_runs(x, width)[0], torch_runs(x, width)[0])
        )
        print(f"{len(x.data):>8}{forward:>9.2f}{both:>32.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1.0, help="for each row of a table")
    seconds = parser.parse_args().seconds
    torch.set_num_threads(1)
    for table in (overhead, against_padding, growth):
        table(seconds)


if __name__ == "__main__":
    main()
