"""A stream's training time on a GPU: the plain loop, the tuned step, and the step as a CUDA graph.

Each loop trains a new network for every task, with the epochs, batch size and rate that `learn`
would choose. The loops are those of `train_speed.py`, so none augments or smooths labels. The time
includes recording the graphs, which every candidate pays for.

Without data, the tasks are generated, with the sizes of those of `femnist` and `cifar100-first10`.
"""

import argparse
import json
import os
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import mean, median

import numpy as np
import torch
from train_speed import plain_network, train_plain, train_tuned, tuned_network

from bns import BnsError
from bns.bench.environment import hardware
from bns.bench.streams import Stream, TaskImages, load_stream
from bns.core.events import ignore
from bns.core.images import HASH_DTYPE, Images
from bns.core.route import Architecture
from bns.data import class_order
from bns.networks.backbone import backbone_of
from bns.training.graphs import recorder_for
from bns.training.hardware import choose_device, place, seeded
from bns.training.recipe import Augmentation

SIZES = {
    "femnist": (Architecture("mlp", 1, 28), 62, 767),
    "cifar100-first10": (Architecture("alexnet", 3, 32), 2, 1000),
}


def generated(name: str, tasks: int) -> Stream:
    """Each class is a pattern of blocks, under strong noise."""
    (architecture, classes, count), rng = SIZES[name], np.random.default_rng(0)
    channels, side = architecture.channels, architecture.size

    def images(patterns: np.ndarray) -> Images:
        targets = np.arange(count) % classes
        pixels = patterns[targets] + rng.normal(0, 60, (count, channels, side, side))
        labels, hashes = targets.astype(str).astype(object), np.arange(count).astype(HASH_DTYPE)
        return Images(pixels.clip(0, 255).astype(np.uint8), labels, hashes)

    blocks = rng.normal(128, 20, (tasks, classes, channels, side // 4, side // 4))
    patterns = blocks.repeat(4, 3).repeat(4, 4)
    return Stream(architecture, [TaskImages(name, images(one), images(one)) for one in patterns])


def measure(
    loop: str, task: TaskImages, architecture: Architecture, effort: float, device: torch.device
) -> tuple[float, float]:
    """Seconds of training, and test accuracy."""
    classes, name = class_order(task.train.labels), architecture.network
    pixels = torch.from_numpy(task.train.pixels).to(device)
    targets = torch.from_numpy(task.train.targets(classes)).to(device)
    unseen = torch.from_numpy(task.test.pixels).to(device) / 255
    recipe = backbone_of(architecture).recipe(len(targets), effort)
    recipe = replace(recipe, augmentation=Augmentation())
    if loop == "plain":
        floats = pixels / 255
        inputs, unseen = ((x - floats.mean()) / floats.std() for x in (floats, unseen))
        network, train = plain_network(name, len(classes)).to(device), train_plain
    else:
        network, inputs = place(tuned_network(name, pixels.cpu(), len(classes)), device), pixels
        train = partial(train_tuned, replayable=loop == "graph")
    torch.ones(1, device=device).item()  # Waits for the device.
    start = time.perf_counter()
    train(network, inputs, targets, recipe)
    torch.ones(1, device=device).item()
    seconds = time.perf_counter() - start
    with torch.no_grad():
        answers = network.eval()(unseen).argmax(1).cpu().numpy()
    return seconds, float((answers == task.test.targets(classes)).mean())


def compare(
    name: str, data: Path | None, arguments: argparse.Namespace, device: torch.device
) -> dict[str, dict[str, float]]:
    stream = load_stream(name, data, None, ignore) if data else generated(name, arguments.tasks)

    def run(loop: str, tasks: list[TaskImages], seed: int) -> tuple[float, float]:
        settings = stream.architecture, arguments.effort, device
        if loop == "plain":  # It keeps PyTorch's own choice of kernels.
            torch.manual_seed(seed)
            results = [measure(loop, task, *settings) for task in tasks]
        else:
            with seeded(seed):
                results = [measure(loop, task, *settings) for task in tasks]
        return sum(seconds for seconds, _ in results), mean(right for _, right in results)

    loops = ["plain", "tuned", "graph"] if recorder_for(device) else ["plain", "tuned"]
    for loop in loops:
        run(loop, stream.tasks[:1], 0)  # Only warms up.
    tasks = stream.tasks[: arguments.tasks]
    runs = [{loop: run(loop, tasks, seed) for loop in loops} for seed in range(arguments.seeds)]
    return {
        loop: {
            "seconds": median(one[loop][0] for one in runs),
            "accuracy": mean(one[loop][1] for one in runs),
        }
        for loop in loops
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--femnist", type=Path, help="LEAF files")
    parser.add_argument("--cifar100", type=Path, help="CIFAR-100, or its first 20 classes")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--tasks", type=int, default=3)
    parser.add_argument("--effort", type=float, default=1.0, help="scales the epochs")
    parser.add_argument("--device", default="cuda", help="cpu tries the script, without graphs")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    os.environ.setdefault("BNS_CUDA_GRAPHS", "1")
    streams = {"femnist": arguments.femnist, "cifar100-first10": arguments.cifar100}
    if min(arguments.seeds, arguments.tasks) < 1:
        parser.error("--seeds and --tasks must be at least 1.")
    if arguments.device == "cuda" and not torch.cuda.is_available():
        sys.exit("There is no CUDA device here, so nothing was measured.")
    try:
        device = choose_device(arguments.device)
        figures = {n: compare(n, data, arguments, device) for n, data in streams.items()}
    except BnsError as error:
        sys.exit(f"Error: {error}")

    if arguments.json:
        print(json.dumps({"hardware": hardware(device), **figures}))
        return
    print(hardware(device))
    for name, loops in figures.items():
        for loop, row in loops.items():
            print(
                f"{name}, {loop}: {row['seconds']:.2f} s "
                f"({loops['plain']['seconds'] / row['seconds']:.2f}x), "
                f"accuracy {row['accuracy']:.1%}"
            )


if __name__ == "__main__":
    main()
