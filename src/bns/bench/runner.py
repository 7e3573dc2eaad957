"""Takes one learner through a stream, with a checkpoint after every task."""

import time
from dataclasses import replace
from pathlib import Path

import msgspec
import safetensors.torch
import torch

from bns.baselines import Learner
from bns.bench import environment
from bns.bench.schema import Run
from bns.bench.splits import ScoredTasks
from bns.core.errors import BnsError
from bns.core.events import Listener, Progress
from bns.outputs.files import write_file

_RUN = "(run)"
"""The checkpoint's entry for the figures so far. One file holds both, so they always agree."""


def run_stream(learner: Learner, tasks: ScoredTasks, new: Run, listener: Listener) -> Run:
    """Fills in the figures of `new`, or goes on from the checkpoint in the learner's folder."""
    folder = learner.setup.folder
    run = _resume(learner, tasks, new) if _checkpoint(learner).exists() else new
    for index in range(len(run.accuracy), len(tasks)):
        listener(Progress(f"{folder.parent.name}/{folder.stem}: task {index + 1} of {len(tasks)}"))
        _learn_next(learner, tasks, run)
        _save(learner, run)
    run.stored_parameters = learner.stored_parameters()
    run.stored_images = learner.stored_images()
    return run


def require_settings(run: Run, settings: dict[str, object], folder: Path) -> None:
    if len({msgspec.json.encode(one, order="sorted") for one in (run.settings, settings)}) > 1:
        raise BnsError(
            f"{run.method} was run in {folder} with {run.settings}, not {settings}. "
            "Give the same --set as then, or another --out, or remove those runs with --drop."
        )


def _learn_next(learner: Learner, tasks: ScoredTasks, run: Run) -> None:
    setup, index = learner.setup, len(run.accuracy)
    task = tasks[index][0]
    environment.reset_peak_memory(setup.device)
    start, cpu_start = time.perf_counter(), time.process_time()
    learner.learn(task)
    torch.zeros(1, device=setup.device).item()  # Waits for the device.
    run.seconds.append(time.perf_counter() - start)
    run.cpu_seconds.append(time.process_time() - cpu_start)
    if peak := environment.peak_memory(setup.device):
        run.peak_memory = max(peak, run.peak_memory or 0)
    run.epochs.append(learner.epochs(task))
    plan = learner.plan()
    run.actions.append([c.action + "+mask" * c.masked for c in plan.choices] if plan else [])
    is_last = index + 1 == len(tasks)
    scored = tasks[: index + 1] if learner.sequential or is_last else []
    # The last row is always measured in full, so ACC and BWT take no method at its word.
    kept = run.accuracy[-1] if index and not is_last and learner.kept_old_answers() else []
    fresh = [*enumerate(scored)][len(kept) :]
    scores = [100 * old.accuracy(learner.logits(x.pixels, t), x) for t, (old, x) in fresh]
    run.accuracy.append([*kept, *scores])


def _checkpoint(learner: Learner) -> Path:
    return learner.setup.folder / "checkpoint.safetensors"


def _save(learner: Learner, run: Run) -> None:
    tensors = {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in learner.state().items()
    }
    tensors[_RUN] = torch.frombuffer(bytearray(msgspec.json.encode(run)), dtype=torch.uint8)
    write_file(_checkpoint(learner), safetensors.torch.save(tensors))


def _resume(learner: Learner, tasks: ScoredTasks, new: Run) -> Run:
    file = _checkpoint(learner)
    try:
        tensors = safetensors.torch.load(file.read_bytes())
    except safetensors.SafetensorError as error:
        raise BnsError(f"{file} is damaged. Delete its folder to start that run again.") from error
    run = msgspec.json.decode(tensors.pop(_RUN).numpy().tobytes(), type=Run)
    require_settings(run, new.settings, file.parent)
    if run.split not in (None, new.split):
        raise BnsError(f"{file} is of another split. Delete its folder to start that run again.")
    learner.restore([task for task, _ in tasks[: len(run.accuracy)]], tensors)
    earlier = dict.fromkeys(code for code in (*run.resumed_from, run.code) if code != new.code)
    code = environment.running_code()
    return replace(run, tuning=new.tuning, split=new.split, resumed_from=tuple(earlier), **code)
