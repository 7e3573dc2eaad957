"""The time that `learn` takes on its default threads, on an idle machine and beside busy programs.

Each time is given as a multiple of one thread's under the same load. "PyTorch's" is the same number
of threads with none of bns's measures: they spin as they wait, and ignore a CPU quota. Run the
script on a quiet machine, and in a container with a quota to measure that. Each `learn` runs in a
new process that imports PyTorch first, as a host program would, and its imports are not timed.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from importlib import import_module
from pathlib import Path
from statistics import median

import numpy as np
import torch
from sklearn.datasets import load_digits

import bns
from bns.core.arrays import digest_of
from bns.training import hardware

TASKS = {
    "convnet": (600, {"network": "convnet", "effort": 0.3}),
    "mlp": (600, {"network": "mlp", "effort": 0.5}),
    "resnet18": (200, {"network": "resnet18.tv_in1k", "image_size": 128, "effort": 0.3}),
}
"""How many digits each task learns from, and how."""
THREADS = ("one", "default", "PyTorch's")
PATIENCE = 5
"""A run is stopped at this multiple of one thread's time."""


def learn(task: str, threads: str) -> None:
    """Says when it starts, then prints its seconds and a hash of its weights."""
    if threads == "PyTorch's":
        hardware.BarrierFreeConvolutions = hardware.within_quota = nullcontext
    count, options = TASKS[task]
    digits = load_digits()
    data = (digits.images[:count] * 15).astype(np.uint8), digits.target[:count]
    import_module("timm")
    torch.optim.SGD([torch.zeros(1)])  # The first optimiser imports PyTorch's compiler.
    with tempfile.TemporaryDirectory() as folder:
        print(flush=True)
        start = time.perf_counter()
        bns.Model(folder, device="cpu").learn(data, "digits", **options)
        seconds = time.perf_counter() - start
        names = sorted(path.name for path in Path(folder, "arrays").iterdir())
    print(json.dumps([seconds, digest_of("".join(names).encode())]))


def timed(task: str, threads: str, limit: float | None) -> tuple[float, str | None]:
    chosen = ("OMP_", "GOMP_", "MKL_", "OPENBLAS_")
    environment = {key: value for key, value in os.environ.items() if not key.startswith(chosen)}
    environment |= {
        "one": {"OMP_NUM_THREADS": "1"},
        "default": {},
        "PyTorch's": {"GOMP_SPINCOUNT": "300000"},  # libgomp's default, which bns then leaves.
    }[threads]
    command = [sys.executable, __file__, "--child", task, threads]
    with (
        tempfile.TemporaryDirectory() as scratch,
        subprocess.Popen(
            command, env=environment | {"TMPDIR": scratch}, stdout=subprocess.PIPE, bufsize=0
        ) as child,
    ):
        child.stdout.readline()
        try:
            seconds, weights = json.loads(child.communicate(timeout=limit)[0])
        except subprocess.TimeoutExpired:
            child.kill()
            return math.inf, None
    return seconds, weights


@contextmanager
def busy(programs: int) -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(programs):
            program = subprocess.Popen([sys.executable, "-c", "while True: pass"])
            stack.enter_context(program)
            stack.callback(program.kill)
        yield


def compare(task: str, loads: list[int], repeats: int) -> None:
    weights = set()
    for programs in loads:
        seconds: dict[str, list[float]] = {threads: [] for threads in THREADS}
        with busy(programs):
            for threads in THREADS * repeats:
                limit = None if threads == "one" else PATIENCE * seconds["one"][-1]
                taken, learned = timed(task, threads, limit)
                seconds[threads].append(taken)
                if threads == "default" and learned:
                    weights.add(learned)
        one, *others = (median(seconds[threads]) for threads in THREADS)
        ratios = [f"{s / one:.2f}" if s < math.inf else f"over {PATIENCE}" for s in others]
        print(f"| {task} | {programs} | {one:.1f} s | {' | '.join(ratios)} |", flush=True)
    if len(weights) > 1:
        sys.exit(f"The weights of {task} depend on the load.")


def main() -> None:
    cpus = torch.get_num_interop_threads()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--busy", nargs="+", type=int, default=[0, cpus // 2, cpus])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        return learn(*arguments.child)
    print("| Network | Busy programs | One thread | Default threads | PyTorch's |")
    print("|---|---|---|---|---|")
    for task in arguments.tasks:
        compare(task, arguments.busy, arguments.repeats)
    print("The default threads gave the same weights under every load.")


if __name__ == "__main__":
    main()
