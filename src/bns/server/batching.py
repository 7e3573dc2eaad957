"""Runs the networks for many requests: those that wait together share a batch."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from threading import Lock
from typing import Any

import numpy as np
import torch

from bns.core.machine import usable_cpus
from bns.data import Batch
from bns.inference.answerer import Answerer
from bns.options import Selection
from bns.predictions import document
from bns.training.inference import rows_at_once

Document = dict[str, Any]
"""What `predict --json` prints."""


@dataclass(frozen=True)
class Question:
    """Only images with the same question share a batch."""

    answerer: Answerer
    selection: Selection
    ranked: bool


@dataclass(frozen=True, eq=False)
class _Job:
    question: Question
    batch: Batch
    answer: Future[Document] = field(default_factory=Future)


def parts(whole: Document) -> list[Document]:
    """Those that have `predictions`: one for each task of `all`, and otherwise the whole."""
    return whole.get("tasks", [whole])


class Batcher:
    """It never waits for company, so a lone request loses no time."""

    def __init__(self, device: torch.device) -> None:
        # Each worker brings PyTorch's threads, whose number decides an answer's last bits.
        workers = usable_cpus() // torch.get_num_threads() if device.type == "cpu" else 1
        self._pool, self._device = ThreadPoolExecutor(max(1, workers)), device
        self._waiting: list[_Job] = []
        self._lock = Lock()

    def answer(self, question: Question, batch: Batch) -> Document:
        with self._lock:
            self._waiting.append(job := _Job(question, batch))
        self._pool.submit(self._work)
        return job.answer.result()

    def _work(self) -> None:
        if not (jobs := self._take()):
            return
        try:
            asked, start = jobs[0].question, 0
            joined = _join([job.batch for job in jobs])
            answers = asked.answerer.answering(asked.selection, lambda note: None)([joined])
            whole = document(answers, asked.ranked)
        except Exception as error:
            for job in jobs:
                job.answer.set_exception(error)
            return
        for job in jobs:
            job.answer.set_result(_cut(whole, slice(start, start := start + len(job.batch.names))))

    def _take(self) -> list[_Job]:
        """The oldest job, and as many like it as fit where its batch would be padded."""
        with self._lock:
            if not self._waiting:
                return []
            first = self._waiting[0]
            taken, size = [first], min(one.size for one in first.batch.resized)
            room = -len(first.batch.names) % rows_at_once(size, self._device)
            for job in self._waiting[1:]:
                if job.question == first.question and len(job.batch.names) <= room:
                    taken.append(job)
                    room -= len(job.batch.names)
            self._waiting = [job for job in self._waiting if job not in taken]
            return taken


def _join(batches: list[Batch]) -> Batch:
    formats = batches[0].resized
    return Batch(
        [name for batch in batches for name in batch.names],
        {one: np.concatenate([batch.resized[one] for batch in batches]) for one in formats},
        {one: [e for batch in batches for e in batch.errors_by_format[one]] for one in formats},
    )


def _cut(whole: Document, rows: slice) -> Document:
    if "tasks" in whole:
        return {"tasks": [_cut(part, rows) for part in whole["tasks"]]}
    return whole | {"predictions": whole["predictions"][rows]}
