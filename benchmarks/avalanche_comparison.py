"""Our EWC and LwF beside Avalanche's on mnist-5: accuracy, and the time spent learning.

Avalanche (`pip install avalanche-lib`) lives in an environment of its own, with the same torch,
where `avalanche_rival.py` runs it. The two take turns, with the same number of threads.

Matched: the training and test images, their standardisation, the 784-800-800-800 MLP with dropout
0.5, a head for each task that starts at zero, epochs, batch size, Nesterov SGD with fresh momentum
for each task, the triangular schedule, gradient clipping and label smoothing. Neither augments.

EWC. Our penalty is strength / 2 times the mean of the t old tasks' Fishers. Avalanche's is lambda
times their sum, in its online mode without decay, so it gets lambda = strength / 2t. Both square
the gradients of batches. Avalanche would take training batches without dropout, and is given our
batches of 20 with dropout.

LwF. Both add strength times a term for each old head, without a factor T^2. Our cross-entropy and
Avalanche's KL divergence have the same gradient.

Not matched:
- We cap strength * Fisher at 1 / rate, and Avalanche has no cap. The share capped is reported.
- Avalanche's LwF runs the student again for the old heads, with other dropout masks; ours once.
- An epoch ends on a short batch in Avalanche, where ours are even. Random draws differ.
- Our step uses bf16 where the CPU has it, and pooled dropout masks.

Each side warms up first. Times leave out imports, reading, building Avalanche's stream and testing.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import asdict, replace
from pathlib import Path
from statistics import mean, stdev
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from bns import BnsError
from bns.baselines import Setup, Task, baselines
from bns.bench.environment import hardware
from bns.bench.streams import Stream, load_stream
from bns.core.events import ignore
from bns.core.images import Images
from bns.data import class_order
from bns.networks.backbone import backbone_of
from bns.search.trial import TaskData
from bns.training.objective import Objective
from bns.training.recipe import Augmentation

CPU = torch.device("cpu")
RIVAL = Path(__file__).with_name("avalanche_rival.py")
METHODS = ("ewc", "lwf")
WARM_UP_IMAGES = 40

Figures = dict[str, Any]


def draw_tasks(stream: Stream, images: int | None, seed: int) -> list[Task]:
    tasks, rng = [], np.random.default_rng(seed)
    for given in stream.tasks:
        train = given.train.take(rng.permutation(len(given.train))[:images])
        objective = Objective.of(class_order(given.train.labels), train.labels)
        materials = TaskData(train, train, objective).materials(stream.architecture)
        nothing = train.take(slice(0))
        tasks.append(
            Task(materials=materials, train=train, held_out=nothing, flips=False, memory=0)
        )
    return tasks


def run_ours(
    method: str, settings: Figures, setup: Setup, tasks: list[Task], stream: Stream
) -> Figures:
    kind = baselines(grey=True)[method]
    rehearsal = kind(setup, {**settings, "epochs": 1})
    for task in tasks[:2]:
        rehearsal.learn(replace(task, train=task.train.take(slice(WARM_UP_IMAGES))))

    learner = kind(setup, settings)
    start, cpu_start = time.perf_counter(), time.process_time()
    for task in tasks:
        learner.learn(task)
    figures = {"seconds": time.perf_counter() - start, "cpu": time.process_time() - cpu_start}
    figures["accuracy"] = 100 * mean(
        task.accuracy(learner.logits(given.test.pixels, index), given.test)
        for index, (task, given) in enumerate(zip(tasks, stream.tasks, strict=True))
    )
    if fishers := [t.flatten() for n, t in learner.state().items() if n.startswith("fisher/")]:
        capped = settings["strength"] * torch.cat(fishers) > 1 / setup.recipe(1).rate
        figures["capped"] = float(capped.float().mean())
    return figures


def run_avalanche(
    python: str, method: str, settings: Figures, setup: Setup, tasks: list[Task], stream: Stream
) -> Figures:
    first, recipe = tasks[0].materials, setup.recipe(1)

    def tensors(task: Task, images: Images) -> tuple[torch.Tensor, torch.Tensor]:
        x = torch.from_numpy(images.pixels).flatten(1) / 255
        targets = torch.from_numpy(images.targets(task.classes))
        return (x - first.pixel_mean) / first.pixel_deviation, targets

    steps = [recipe.steps(len(task.train)) for task in tasks]
    job = {
        "method": method,
        "settings": settings,
        "recipe": asdict(recipe),
        "rates": [[recipe.rate_at(step, count) for step in range(count)] for count in steps],
        "seed": setup.seed,
        "threads": torch.get_num_threads(),
        "warm_up_images": WARM_UP_IMAGES,
        "train": [tensors(task, task.train) for task in tasks],
        "test": [tensors(t, given.test) for t, given in zip(tasks, stream.tasks, strict=True)],
    }
    question, answer = setup.folder / "job.pt", setup.folder / "figures.json"
    torch.save(job, question)
    # Avalanche imports wandb.
    offline = {"WANDB_MODE": "disabled", "WANDB_ERROR_REPORTING": "false"}
    command = [python, RIVAL, question, answer]
    if subprocess.run(command, env=os.environ | offline, stdout=sys.stderr).returncode:
        raise BnsError(f"Avalanche failed, as shown above. Is avalanche-lib installed in {python}?")
    return json.loads(answer.read_text())


def compare(arguments: argparse.Namespace, folder: Path) -> Figures:
    stream = load_stream("mnist-5", arguments.data, None, ignore)
    images = min(arguments.images or sys.maxsize, *(len(task.train) for task in stream.tasks))
    usual = backbone_of(stream.architecture).recipe(images)
    recipe = replace(usual, epochs=arguments.epochs or usual.epochs, augmentation=Augmentation())
    settings = {method: dict(baselines(grey=True)[method].grid[0]) for method in METHODS}
    runs: Figures = {method: {"bns": [], "avalanche": []} for method in METHODS}
    for seed in range(arguments.seeds):
        tasks = draw_tasks(stream, arguments.images, seed)
        setup = Setup(
            architecture=stream.architecture,
            length=len(tasks),
            seed=seed,
            effort=1.0,
            recipe=lambda images: recipe,
            device=CPU,
            folder=folder,
        )
        for method in METHODS:
            given = method, settings[method], setup, tasks, stream
            for side, run in (
                ("bns", run_ours(*given)),
                ("avalanche", run_avalanche(arguments.python, *given)),
            ):
                runs[method][side].append(run)
                print(f"seed {seed}, {method}, {side}: {run}", file=sys.stderr)
    return {
        "hardware": hardware(CPU),
        "torch": str(torch.__version__),
        "images": [len(task.train) for task in tasks],
        "recipe": asdict(recipe),
        "settings": settings,
        "runs": runs,
    }


def show(results: Figures) -> None:
    recipe, rival = results["recipe"], results["runs"]["ewc"]["avalanche"]
    print(f"{results['hardware']}; torch {results['torch']}")
    print(f"Avalanche {rival[0]['version']} on torch {rival[0]['torch']}")
    print(
        f"{len(rival)} seeds, {recipe['epochs']} epochs, batch {recipe['batch']}, "
        f"{sum(results['images']):,} training images"
    )
    for method, sides in results["runs"].items():
        print(f"{method} {results['settings'][method]}")
        times = {}
        for side, runs in sides.items():
            accuracies = [run["accuracy"] for run in runs]
            deviation = f" ± {stdev(accuracies):.2f}" if len(runs) > 1 else ""
            wall, cpu = times[side] = [mean(r[key] for r in runs) for key in ("seconds", "cpu")]
            print(f"  {side:9} {mean(accuracies):.2f}{deviation}%, {wall:.1f} s, {cpu:.1f} CPU s")
        wall, cpu = np.divide(times["avalanche"], times["bns"])
        print(f"  Avalanche's time over ours: {wall:.2f} by the clock, {cpu:.2f} in CPU seconds")
        if capped := [run["capped"] for run in sides["bns"] if "capped" in run]:
            print(f"  weights whose penalty we cap, after the last task: {mean(capped):.4%}")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="MNIST")
    parser.add_argument("--python", required=True, help="that of Avalanche's environment")
    parser.add_argument("--epochs", type=positive, help="by default, those of `bns bench`")
    parser.add_argument("--seeds", type=positive, default=3)
    parser.add_argument("--images", type=positive, help="to train each task on; by default, all")
    parser.add_argument("--out", type=Path, help="a file for every run's figures, as JSON")
    arguments = parser.parse_args()
    if not shutil.which(arguments.python):
        parser.error(f"{arguments.python} is no program. Name the Python that has Avalanche.")
    try:
        with TemporaryDirectory() as folder:
            results = compare(arguments, Path(folder))
    except BnsError as error:
        sys.exit(f"Error: {error}")
    show(results)
    if arguments.out:
        arguments.out.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
