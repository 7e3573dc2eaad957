"""Accuracy against size as `--thrift` rises, with the epochs of the results page.

    python benchmarks/thrift.py DATASETS OUT thrift.svg

It resumes as `bns bench` does. Start OUT as a copy of results/, and the default is not run again.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from matplotlib.figure import Figure

from bns.baselines import Learner
from bns.bench import bench
from bns.bench.forms import Bns
from bns.bench.streams import find_dataset
from bns.bench.suite import SUITE

CURVES = {"femnist": (3, (3, 10)), "cifar100-first10": (1, (10, 100))}
"""For each stream, the seeds and the values beside the default."""


def with_thrift(thrift: int) -> type[Learner]:
    return type(f"Thrift{thrift}", (Bns,), {"grid": ({"thrift": float(thrift)},)})


def measure(stream: str, datasets: Path, out: Path) -> dict[str, tuple[float, float]]:
    """By label: the size in percent of separate networks, and the accuracy."""
    seeds, thrifts = CURVES[stream]
    names, experiment = next(entry for entry in SUITE if entry[1].stream == stream)
    methods = ("independent", "latest", "bns", *map(with_thrift, thrifts))
    data = find_dataset(datasets, *names)
    experiment = replace(experiment, data=data, seeds=seeds, methods=methods, settings={})
    results = {result.method: result for result in bench(experiment, out / stream).results}
    labels = {"independent": "independent", "latest": "latest", "bns": "1"}
    labels |= {f"thrift{thrift}": str(thrift) for thrift in thrifts}
    whole = results["independent"].stored_parameters
    return {
        label: (100 * results[method].stored_parameters / whole, results[method].acc)
        for method, label in labels.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "datasets", "out", "plot":
        parser.add_argument(name, type=Path)
    parser.add_argument("--streams", nargs="+", choices=CURVES, default=list(CURVES))
    at = parser.parse_args()
    figure = Figure((4 * len(at.streams), 3), layout="constrained")
    for number, stream in enumerate(at.streams, 1):
        points = measure(stream, at.datasets, at.out)
        axes = figure.add_subplot(1, len(at.streams), number)
        curve = [point for label, point in points.items() if label.isdigit()]
        axes.plot(*zip(*curve, strict=True), "o-", label="bns, by --thrift")
        for label, point in points.items():
            print(f"{stream}, {label}: {point[1]:.2f}% right at {point[0]:.1f}% of the size")
            axes.annotate(label, point, (0, 5), textcoords="offset points", ha="center")
            if not label.isdigit():
                axes.plot(*point, "s", color="grey")
        axes.set(title=stream, xlabel="% of separate networks", ylabel="ACC", xlim=(0, 120))
        axes.margins(y=0.15)
        axes.legend(loc="lower left")
    figure.savefig(at.plot, metadata={"Date": None})


if __name__ == "__main__":
    main()
