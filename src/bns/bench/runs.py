"""Takes one learner through a stream, with a checkpoint after every task."""

import shutil
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
import torch

from bns.baselines import Learner, Setup
from bns.bench import meters, records
from bns.bench.methods import Entrant
from bns.bench.records import Run
from bns.bench.splits import Lessons
from bns.core.errors import BnsError
from bns.core.events import Listener, Progress
from bns.outputs.files import write_file

_RUN = "(run)"
"""The checkpoint's entry for the figures so far. One file holds both, so they always agree."""


def follow(
    entrant: Entrant,
    settings: dict[str, Any],
    lessons: Lessons,
    setup: Setup,
    file: Path,
    listener: Listener,
) -> Run:
    """The run in `file`, which is made or finished first if need be."""
    work = file.with_suffix(".work")
    run = finished(file, settings)
    if run is None:
        work.mkdir(parents=True, exist_ok=True)
        learner = entrant.learner(replace(setup, folder=work, length=len(lessons)), settings)
        run = _resume(learner, lessons) or Run(
            method=entrant.name,
            seed=setup.seed,
            settings=settings,
            stores=learner.stores,
            uses_imagenet=learner.uses_imagenet,
            hardware=meters.hardware(setup.device),
        )
        _require_settings(run, settings, work)
        for index in range(len(run.accuracy), len(lessons)):
            where = f"{file.parent.name}/{file.stem}"
            listener(Progress(f"{where}: task {index + 1} of {len(lessons)}"))
            _learn_next(learner, lessons, run)
            _save(learner, run)
        run.stored_parameters = learner.stored_parameters()
        run.stored_images = learner.stored_images()
        records.write(file, run)
    shutil.rmtree(work, ignore_errors=True)
    return run


def finished(file: Path, settings: dict[str, Any]) -> Run | None:
    if run := records.read(file, Run):
        _require_settings(run, settings, file)
    return run


def _learn_next(learner: Learner, lessons: Lessons, run: Run) -> None:
    setup, index = learner.setup, len(run.accuracy)
    task = lessons[index][0]
    meters.reset_peak_memory(setup.device)
    start, cpu_start = time.perf_counter(), time.process_time()
    learner.learn(task)
    torch.zeros(1, device=setup.device).item()  # Waits for the device.
    run.seconds.append(time.perf_counter() - start)
    run.cpu_seconds.append(time.process_time() - cpu_start)
    if peak := meters.peak_memory(setup.device):
        run.peak_memory = max(peak, run.peak_memory or 0)
    run.epochs.append(run.settings.get("epochs", setup.recipe(len(task.train)).epochs))
    plan = learner.plan()
    run.actions.append([c.action + "+mask" * c.masked for c in plan.choices] if plan else [])
    scored = lessons[: index + 1] if learner.sequential or index + 1 == len(lessons) else []
    run.accuracy.append(
        [
            100 * old.accuracy(learner.logits(images.pixels, t), images)
            for t, (old, images) in enumerate(scored)
        ]
    )


def _checkpoint(learner: Learner) -> Path:
    return learner.setup.folder / "checkpoint.safetensors"


def _save(learner: Learner, run: Run) -> None:
    tensors = {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in learner.state().items()
    }
    tensors[_RUN] = torch.frombuffer(bytearray(msgspec.json.encode(run)), dtype=torch.uint8)
    write_file(_checkpoint(learner), safetensors.torch.save(tensors))


def _resume(learner: Learner, lessons: Lessons) -> Run | None:
    file = _checkpoint(learner)
    if not file.exists():
        return None
    try:
        tensors = safetensors.torch.load(file.read_bytes())
    except safetensors.SafetensorError as error:
        raise BnsError(f"{file} is damaged. Delete its folder to start that run again.") from error
    run = msgspec.json.decode(tensors.pop(_RUN).numpy().tobytes(), type=Run)
    learner.restore([task for task, _ in lessons[: len(run.accuracy)]], tensors)
    return run


def _require_settings(run: Run, settings: dict[str, Any], path: Path) -> None:
    if len({msgspec.json.encode(one, order="sorted") for one in (run.settings, settings)}) > 1:
        raise BnsError(
            f"{path} was run with {run.settings}, not {settings}. "
            "Give the same --set as then, or another --out."
        )
