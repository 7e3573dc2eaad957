"""Learns a stream through the command line, one process for each call, then tests every task."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bns import ReadOptions
from bns.data import open_dataset

Arguments = Sequence[str | Path]


def bns(*arguments: str | Path) -> Any:
    command = [sys.executable, "-m", "bns", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def tasks_of(stream: str, data: Path) -> list[tuple[Arguments, Arguments]]:
    """How to name each task's training data, and its test data."""
    if stream == "femnist":
        train, test = (sorted((data / part).glob("*.json")) for part in ("train", "test"))
        return [([a], [b]) for a, b in zip(train, test, strict=True)]
    names = [str(digit) for digit in range(10)]
    if stream == "cifar100-first10":
        with open_dataset(data, ReadOptions()) as dataset:
            names = sorted(dataset.parts["train"].counts())[:20]
    pairs = [[data, "--classes", f"{a},{b}"] for a, b in zip(names[::2], names[1::2], strict=True)]
    return list(zip(pairs, pairs, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Further options go to `bns learn`.", allow_abbrev=False
    )
    parser.add_argument("stream", choices=["femnist", "mnist-5", "cifar100-first10"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", type=Path, help="keeps the model here; a run resumes from it")
    arguments, learn_options = parser.parse_known_args()
    tasks = {f"task{n}": task for n, task in enumerate(tasks_of(arguments.stream, arguments.data))}

    with tempfile.TemporaryDirectory() as scratch:
        model = arguments.model or Path(scratch, "model")
        learned = len(bns("inspect", model)["tasks"]) if any(model.glob("tasks/*")) else 0
        for name, (train, _) in list(tasks.items())[learned:]:
            bns("learn", model, *train, "--task", name, *learn_options)
        accuracies = [
            bns("evaluate", model, *test, "--task", name)["accuracy"]
            for name, (_, test) in tasks.items()
        ]
        summary = bns("inspect", model)
    separate = sum(task["parameters"] for task in summary["tasks"])
    figures = {
        "mean_accuracy": statistics.mean(accuracies),
        "accuracies": accuracies,
        "stored_parameters": summary["stored_parameters"],
        "share_of_separate_networks": summary["stored_parameters"] / separate,
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
