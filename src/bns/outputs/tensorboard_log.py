"""Logs the search's candidates for TensorBoard."""

import os
import re
import time
from collections import Counter
from contextlib import suppress
from importlib.util import find_spec
from itertools import count
from pathlib import Path

from bns.core.errors import BnsError
from bns.core.events import Candidate, Event
from bns.core.text import plain

_NAME_LENGTH = 40


class TensorBoard:
    """A listener. Each task is a run of its own under `folder`, with a step for each candidate."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        if find_spec("tensorboard") is None:
            raise BnsError(
                "Logging for TensorBoard needs the tensorboard package. "
                "Install it with: pip install 'bns[tensorboard]'"
            )
        self.folder = Path(folder).absolute()
        # Nothing is made yet: the folder may lie in a model's, which has to start empty.
        nearest = next(filter(os.path.lexists, (self.folder, *self.folder.parents)), self.folder)
        if not (os.access(nearest, os.W_OK | os.X_OK) and nearest.is_dir()):
            raise self._unwritable(f"{nearest} is no folder that you may write to")
        self._files: dict[str, Path] = {}
        self._steps: Counter[str] = Counter()

    def __call__(self, event: Event) -> None:
        if isinstance(event, Candidate):
            try:
                self._log(event)
            except OSError as error:
                raise self._unwritable(error.strerror or error) from error

    def _log(self, candidate: Candidate) -> None:
        """Not by SummaryWriter, whose thread needs closing and answers a full disk with a trace."""
        from tensorboard.compat.proto import event_pb2  # type: ignore[import-untyped]
        from tensorboard.summary.writer import record_writer  # type: ignore[import-untyped]
        from torch.utils.tensorboard.summary import scalar, text

        task, now, entries = candidate.task, time.time(), []
        if task not in self._files:
            self._files[task] = self._new_run(task) / f"events.out.tfevents.{now:.0f}.bns"
            entries.append(event_pb2.Event(wall_time=now, file_version="brain.Event:2"))
        self._steps[task] += 1
        summaries = (
            scalar("candidate/reward", candidate.reward),
            scalar("candidate/accuracy", candidate.accuracy),
            scalar("candidate/seconds", candidate.seconds),
            text("candidate/plan", _description(candidate)),
        )
        step = self._steps[task]
        entries += [event_pb2.Event(wall_time=now, step=step, summary=one) for one in summaries]
        with self._files[task].open("ab") as file:
            for entry in entries:
                record_writer.RecordWriter(file).write(entry.SerializeToString())

    def _new_run(self, task: str) -> Path:
        """Numbered, so that runs sort in the order learned and none is ever written twice."""
        self.folder.mkdir(parents=True, exist_ok=True)
        name = re.sub(r"[^\w-]+", "_", task)[:_NAME_LENGTH] or "task"
        taken = (re.match(r"(\d+)-", path.name) for path in self.folder.iterdir())
        numbers = count(1 + max((int(found[1]) for found in taken if found), default=0))
        while True:
            run = self.folder / f"{next(numbers):03}-{name}"
            with suppress(FileExistsError):  # Another process was quicker.
                run.mkdir()
                return run

    def _unwritable(self, cause: object) -> BnsError:
        return BnsError(
            f"Cannot log to {self.folder}: {cause}. Name another folder for TensorBoard."
        )


def _description(candidate: Candidate) -> str:
    plan = candidate.plan
    lines = [f"task: {candidate.task}", f"rung: {candidate.round}"]
    for number, choice in enumerate(plan.choices, 1):
        sources = f" from {', '.join(map(repr, choice.sources))}" if choice.sources else ""
        lines.append(f"layer {number}: {choice.action}{sources}{', masked' * choice.masked}")
    lines.append(f"head: from {plan.head_source!r}" if plan.head_source else "head: new")
    # TensorBoard renders Markdown, in which an indented block stays text.
    return "\n".join(f"    {plain(line)}" for line in lines)
