"""The long work of a review, which runs beside the page, one job at a time."""

import logging
from collections.abc import Callable
from contextvars import copy_context
from dataclasses import dataclass, replace
from threading import Lock, Thread

from bns.core.errors import BnsError
from bns.core.events import Event, Note, Progress

_PATIENCE_SECONDS = 10
"""For a job to stop. After that it ends with the process, which the model survives."""


class BusyError(BnsError):
    """What was asked has to wait for the job under way."""


class _EndedError(Exception):
    """Stops a job when it next reports. An update that is stopped leaves the model as it was."""


@dataclass(frozen=True)
class Job:
    title: str
    activity: str = ""
    done: float | None = None


class Jobs:
    def __init__(self) -> None:
        self.current: Job | None = None
        self.problem: str | None = None
        """Why the last one failed."""
        self.notes: list[str] = []
        self._thread: Thread | None = None
        self._lock, self._ending = Lock(), False

    def start(self, title: str, work: Callable[[], None]) -> None:
        with self._lock:
            if job := self.current:
                raise BusyError(f"{job.title} is under way. Try again when that is done.")
            self.current, self.problem = Job(title), None
        self._thread = Thread(target=copy_context().run, args=[self._run, work], daemon=True)
        self._thread.start()

    def hear(self, event: Event) -> None:
        """The listener of the job's model."""
        if self._ending:
            raise _EndedError
        if isinstance(event, Note) and event.text not in self.notes:
            self.notes.append(event.text)
        elif isinstance(event, Progress) and self.current:
            self.current = replace(self.current, activity=event.activity, done=event.done)

    def close(self) -> None:
        self._ending = True
        if self._thread:
            self._thread.join(_PATIENCE_SECONDS)

    def _run(self, work: Callable[[], None]) -> None:
        try:
            work()
        except _EndedError:
            pass
        except Exception as error:
            self.problem = str(error) or type(error).__name__
            if not isinstance(error, BnsError):
                logging.exception("A job of the review failed.")
        finally:
            self.current = None
