"""rk.pad and rk.unpad on the GPU, as a share of the bandwidth of a plain copy: python -m benchmarks.gpu_padding

Bandwidth counts the bytes that must be read and written. Lengths are uniform from half the longest to all of it.
"""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import rnnkit as rk

PADDED_BYTES, SEQUENCES = 2**31, 4096
ROWS = (("float32", 1024), ("float32", 80), ("float32", 39), ("float32", 13), ("float32", 4), ("int64", 1))
ROWS += (("float32", 1), ("float16", 80), ("float16", 39), ("float16", 3), ("int16", 1), ("uint8", 13), ("uint8", 1))


def seconds(run: Callable[[], Any], calls: int = 5, repeats: int = 3) -> float:
    """The median time of a call, in a run of calls that ends when the GPU has finished."""
    times = []
    for _ in range(repeats + 1):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            run()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / calls)
    return statistics.median(times[1:])


def bandwidths(noise: Any, dtype: str, width: int, batch_first: bool) -> tuple[float, float]:
    """Bytes a second of pad and of unpad."""
    elements = noise.view(getattr(torch, dtype))
    steps = len(elements) // (SEQUENCES * width)
    lengths = np.random.default_rng(0).integers(steps // 2, steps + 1, SEQUENCES)
    x = rk.Ragged.from_lengths(elements[: lengths.sum() * width].view(-1, width), lengths)
    padded = rk.pad(x, batch_first)
    if not torch.equal(rk.unpad(padded, lengths, batch_first).data.view(torch.uint8), x.data.view(torch.uint8)):
        raise SystemExit(f"{dtype} x {width}: unpad did not give back what pad was given")
    return (
        (x.data.nbytes + padded.nbytes) / seconds(lambda: rk.pad(x, batch_first)),
        2 * x.data.nbytes / seconds(lambda: rk.unpad(padded, lengths, batch_first)),
    )


def main() -> None:
    noise = torch.randint(256, (PADDED_BYTES,), dtype=torch.uint8, device="cuda")
    copy = 2 * PADDED_BYTES / seconds(noise.clone)
    print(f"{torch.cuda.get_device_name()}: a copy moves {copy / 1e9:.0f} GB/s")
    print(f"{'row':16}time-major pad, unpad; batch-major pad, unpad")
    for dtype, width in ROWS:
        shares = [
            speed / copy for batch_first in (False, True) for speed in bandwidths(noise, dtype, width, batch_first)
        ]
        print(f"{f'{dtype} x {width}':16}" + "".join(f"{share:11.0%}" for share in shares))


if __name__ == "__main__":
    main()
