"""All that answers one task's name, "all" or "auto". Once made, it needs the folder no longer."""

from collections.abc import Callable, Iterable
from functools import cache

from bns.core.events import Say
from bns.core.images import ImageFormat
from bns.core.records import Task
from bns.data import Batch
from bns.inference import classifier
from bns.inference.predictor import Predictor
from bns.inference.routing import Router, formats_for, of_one_task
from bns.options import ALL, AUTO, Selection
from bns.predictions import Answers
from bns.store import Snapshot


def tasks_for(snapshot: Snapshot, name: str) -> list[Task]:
    return [*map(snapshot.task, snapshot.names if name in (ALL, AUTO) else [name])]


def image_formats(snapshot: Snapshot, name: str) -> list[ImageFormat]:
    """What an answerer's batches must hold. It reads no weights."""
    tasks = tasks_for(snapshot, name)
    return formats_for(snapshot, tasks, routed=name == AUTO and len(tasks) > 1)


class Answerer:
    def __init__(
        self, snapshot: Snapshot, name: str, predictor: Predictor, say: Say, *, unknown: bool
    ) -> None:
        """`unknown` insists on every task's familiarity, even one that is slow to come by."""
        self.tasks, self.formats = tasks_for(snapshot, name), image_formats(snapshot, name)
        self._name, self._predictor, self._unknown = name, predictor, unknown
        lookup = cache(snapshot.arrays)
        self._classifiers = [
            classifier.load_classifier(predictor, snapshot, task, lookup, unknown, say)
            for task in self.tasks
        ]
        self._router = None
        if name == AUTO and len(self.tasks) > 1:
            self._router = Router(predictor, self._classifiers, snapshot, lookup, say)

    def serves(self, snapshot: Snapshot, name: str, predictor: Predictor, *, unknown: bool) -> bool:
        """Whether one made from these would be the same."""
        same = (name, predictor, unknown) == (self._name, self._predictor, self._unknown)
        return same and tasks_for(snapshot, name) == self.tasks

    def answering(self, selection: Selection, say: Say) -> Callable[[Iterable[Batch]], Answers]:
        """For one caller, who is told each note once."""
        if self._router:
            return self._router.answering(selection, say)

        def answer(batches: Iterable[Batch]) -> Answers:
            device = self._predictor.device
            answers = classifier.answer(self._classifiers, batches, selection, device)
            if self._name == AUTO:
                return of_one_task(answers[self.tasks[0].name])
            return answers if self._name == ALL else answers[self._name]

        return answer
