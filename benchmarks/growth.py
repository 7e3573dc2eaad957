"""How `learn`, `refresh --task` and `predict` grow from a model of 50 tiny tasks to one of 500.

    python benchmarks/growth.py

Each verb is timed in a fresh process, after the imports and one call that warms it up.
"""

import argparse
import shutil
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch

import bns
from bns.bench.environment import peak_memory

SIDE, EACH, REPEATS = 16, 20, 3
OPTIONS = {"network": "convnet", "image_size": SIDE, "effort": 0.05}


def task(number: int) -> tuple[np.ndarray, list[str]]:
    """Two random patterns in noise."""
    rng = np.random.default_rng(number)
    patterns = rng.integers(0, 128, (2, SIDE, SIDE), np.uint8).repeat(EACH, 0)
    images = patterns + rng.integers(0, 128, patterns.shape, np.uint8)
    return images, [f"{number}{letter}" for letter in "ab" for _ in range(EACH)]


def measure(folder: Path, verb: str) -> tuple[float, float]:
    """The median CPU seconds, and the process's peak megabytes."""
    model = bns.Model(folder)
    calls = {
        "learn": lambda n: model.learn(task(10_000 + n), f"new {n}", **OPTIONS),
        # Only the tasks that `learn` added may have sources.
        "refresh": lambda n: model.refresh(f"new {n}", dry_run=True),
        "predict": lambda n: model.predict(task(n)[0], str(n)),
    }
    seconds = []
    for number in range(1 + REPEATS):
        start = time.process_time()
        calls[verb](number)
        seconds.append(time.process_time() - start)
    # Not ru_maxrss, which a new process inherits from its parent.
    return statistics.median(seconds[1:]), peak_memory(torch.device("cpu")) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, nargs=2, default=(50, 500))
    few, many = parser.parse_args().tasks
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, "few"), Path(scratch, "many")]
        model = bns.Model(folders[1])
        for number in range(many):
            # Without sources there is no search, and each task stores a whole network.
            model.learn(task(number), str(number), sources=[], advise=False, **OPTIONS)
            if number + 1 == few:
                shutil.copytree(folders[1], folders[0])
        for verb in ("predict", "learn", "refresh"):
            with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
                (t0, m0), (t1, m1) = pool.map(measure, folders, [verb] * 2)
            print(
                f"{verb}: {t0:.2f} s to {t1:.2f} s ({t1 / t0:.2f}x), "
                f"{m0:.0f} MB to {m1:.0f} MB ({m1 / m0:.2f}x)"
            )


if __name__ == "__main__":
    main()
