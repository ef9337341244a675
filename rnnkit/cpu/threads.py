"""How many threads all CPU calls together may use."""

import math
import os
from pathlib import Path

from rnnkit import checks

limit = 0  # 0 until it is first needed or set
_CGROUPS = Path("/sys/fs/cgroup")


def set_num_threads(n: int) -> None:
    """Use at most `n` threads, shared among concurrent calls. A call takes fewer when that is faster."""
    global limit
    limit = checks.integer("n", n, 1, 1024)


def get_num_threads() -> int:
    """The limit. It starts as the least of the CPU affinity, the cgroup's quota and OMP_NUM_THREADS."""
    global limit
    if not limit:
        asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        bounds = [len(os.sched_getaffinity(0)), *_quotas(), *([int(asked)] if asked.isdigit() else [])]
        limit = min(bound for bound in bounds if bound > 0)
    return limit


def _quotas() -> list[int]:
    """The cores' worth of time that this process's cgroup and its parents allow, in either version of cgroups."""
    own = [line.removeprefix("0::/") for line in _words(Path("/proc/self/cgroup")) if line.startswith("0::/")]
    folders = [_CGROUPS / folder for path in map(Path, own or ["."]) for folder in (path, *path.parents)]
    pairs = [_words(folder / "cpu.max") for folder in folders]
    pairs.append(_words(_CGROUPS / "cpu/cpu.cfs_quota_us") + _words(_CGROUPS / "cpu/cpu.cfs_period_us"))
    return [math.ceil(int(pair[0]) / int(pair[1])) for pair in pairs if len(pair) == 2 and pair[0].isdigit()]


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
