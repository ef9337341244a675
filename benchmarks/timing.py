"""Warm median times of competing calls, on machines whose speed drifts."""

import gc
import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

SHORTEST_SAMPLE = 2e-4  # seconds; quicker calls are timed in runs, so that the clock's own cost does not count
WARM_UP = 5e-3  # seconds; enough to wake workers and fill caches, and a small part of any longer call


def nothing() -> None:
    pass


@dataclass(frozen=True)
class Contender:
    name: str
    run: Callable[[], Any]
    prepare: Callable[[], Any] = nothing  # makes the process-wide settings that `run` needs
    wait: Callable[[], Any] = nothing  # returns when the work that `run` queued is done


def wait_until_idle(window: float = 0.012, patience: float = 1.0) -> None:
    """Let a library's spinning workers fall asleep. CPU time can advance in ticks of 10 ms, hence the window."""
    deadline = time.perf_counter() + patience
    while time.perf_counter() < deadline:
        before = time.process_time()
        time.sleep(window)
        if time.process_time() - before < window / 4:
            return


def samples(contender: Contender, seconds: float) -> list[float]:
    """Seconds per call, measured for about `seconds` and at least once. The caller has made the very first call."""

    def timed(calls: int) -> float:
        run, start = contender.run, time.perf_counter()
        for _ in range(calls):
            run()
        contender.wait()
        return (time.perf_counter() - start) / calls

    wait_until_idle()
    contender.prepare()
    gc.disable()
    try:
        start = time.perf_counter()
        latest = timed(1)
        while time.perf_counter() - start < WARM_UP:
            latest = timed(1)
        times = [latest] if latest > 10 * WARM_UP else []
        calls = math.ceil(SHORTEST_SAMPLE / latest)
        while not times or time.perf_counter() - start < seconds:
            times.append(timed(calls))
        return times
    finally:
        gc.enable()


def race(contenders: Sequence[Contender], seconds: float, rounds: int = 3) -> list[float]:
    """Each contender's median seconds per call. They take turns, so that a slow spell of the machine hits them all."""
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(rounds):
        for own, contender in zip(times, contenders, strict=True):
            own += samples(contender, seconds / rounds / len(contenders))
    return [statistics.median(own) for own in times]
