"""A sweep's speed-ups: summed up, saved, and drawn. As a program, it draws saved sweeps in one chart."""

import argparse
import json
import statistics
from pathlib import Path

import numpy as np

Speedups = dict[str, list[float]]  # by interface


def add_arguments(parser: argparse.ArgumentParser, count: int) -> None:
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=count, help="of configurations (default: %(default)s)")
    parser.add_argument("--only", type=int, nargs="+", metavar="INDEX", help="run only these of them")
    parser.add_argument("--save", type=Path, metavar="FILE", help="keep the speed-ups, for benchmarks.sweep_results")


def summarise(results: Speedups) -> None:
    for name, speedups in (results | {"all": [each for own in results.values() for each in own]}).items():
        means = f"geometric mean {statistics.geometric_mean(speedups):.2f}x, median {statistics.median(speedups):.2f}x"
        slower = f"{sum(each < 1 for each in speedups)} of {len(speedups)} are slower"
        print(f"{name}: {means}, lowest {min(speedups):.2f}x; {slower}")


def save(results: Speedups, title: str, path: Path | None) -> None:
    if path:
        path.write_text(json.dumps({title: results}))


def draw(sweeps: dict[str, Speedups], path: str) -> None:
    from matplotlib import pyplot, ticker

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "rnnkit"})
    figure, panels = pyplot.subplots(
        len(sweeps), sharex=True, squeeze=False, figsize=(8, 0.5 + 2.2 * len(sweeps)), layout="constrained"
    )
    for axes, (title, results) in zip(panels[:, 0], sweeps.items(), strict=True):
        for row, speedups in enumerate(results.values()):
            axes.plot(speedups, row + np.random.default_rng(0).uniform(-0.25, 0.25, len(speedups)), ".", alpha=0.6)
            axes.vlines(statistics.geometric_mean(speedups), row - 0.4, row + 0.4, "black")
        axes.axvline(1, color="grey", linestyle="--")
        axes.set(xscale="log", title=title)
        axes.set_yticks(range(len(results)), list(results))
        axes.invert_yaxis()
    axes.set_xlabel("speed-up over the best peer; bars are geometric means")
    axes.xaxis.set(major_locator=ticker.LogLocator(subs=(1, 2, 5)), major_formatter=ticker.FormatStrFormatter("%gx"))
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep_results", description=__doc__)
    parser.add_argument("saved", type=Path, nargs="+", help="what the sweeps' --save wrote")
    parser.add_argument("--chart", required=True, metavar="FILE")
    arguments = parser.parse_args()
    draw(dict(item for path in arguments.saved for item in json.loads(path.read_text()).items()), arguments.chart)


if __name__ == "__main__":
    main()
