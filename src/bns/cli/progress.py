"""Shows the library's events on standard error."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from rich.progress import BarColumn, SpinnerColumn, TextColumn
from rich.progress import Progress as Bar

import bns
from bns.cli.terminal import console, tell
from bns.core.events import Event, Listener, Note, Progress, ignore
from bns.core.text import plain

_LINE_SECONDS = 30
"""A log file gets a line for each activity, and one this often in between."""


class _Clock:
    """Estimates the time left from the pace since the first step, which is slow to start."""

    def __init__(self) -> None:
        self._first: tuple[float, float] | None = None
        self._last = 0.0

    def time_left(self, done: float | None) -> str:
        if done is None:
            self._first = None
            return ""
        if done < self._last:  # Another piece of work has begun.
            self._first = None
        now, self._last = time.monotonic(), done
        began, done_then = self._first = self._first or (now, done)
        if done - done_then < 0.03:
            return ""
        minutes, seconds = divmod(round((now - began) * (1 - done) / (done - done_then)), 60)
        return f"{done:.0%}, about {minutes}:{seconds:02} left"


@contextmanager
def watching(tensorboard: Path | None = None) -> Iterator[Listener]:
    track: Listener = bns.TensorBoard(tensorboard) if tensorboard else ignore
    screen, clock = console(stderr=True), _Clock()
    columns = (
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[left]}"),
    )
    bar = Bar(*columns, console=screen, transient=True)
    row = bar.add_task("starting", total=1, left="")
    logged, logged_at = "", 0.0

    def listen(event: Event) -> None:
        nonlocal logged, logged_at
        track(event)
        if isinstance(event, Note):
            tell(event.text)
        elif isinstance(event, Progress):
            left, now = clock.time_left(event.done), time.monotonic()
            if screen.is_terminal:
                bar.update(row, description=plain(event.activity), completed=event.done, left=left)
                return
            due = event.activity != logged or now - logged_at > _LINE_SECONDS
            if due and (left or event.done is None):
                tell(f"{event.activity}... {left}".rstrip())
                logged, logged_at = event.activity, now

    with bar if screen.is_terminal else nullcontext():
        yield listen
