"""A loaded model that follows its folder. It holds the readers' lock only while it loads."""

import ctypes
import platform
import time
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import NamedTuple

import torch
from starlette.exceptions import HTTPException

from bns.core.errors import DamagedFileError, ModelError
from bns.core.events import Say
from bns.core.records import Task
from bns.data.wording import count
from bns.inference.answerer import Answerer
from bns.inference.predictor import Predictor
from bns.options import ALL, AUTO, named_or_only
from bns.store import Snapshot, Store
from bns.store.layout import MANIFEST
from bns.training.hardware import choose_device, has_bf16

RETRY_SECONDS = 1.0
"""Between tries at a change that does not load, such as one that is still being copied."""


class _Key(NamedTuple):
    name: str
    bf16: bool
    unknown: bool


@dataclass(frozen=True)
class _Loaded:
    manifest: bytes | None
    tasks: dict[str, Task]
    answerers: dict[_Key, Answerer]


class LiveModel:
    def __init__(
        self,
        path: Path,
        *,
        device: str | None = None,
        fast: bool = False,
        say: Say = lambda _: None,
    ) -> None:
        self.device, self._store, self._say = choose_device(device), Store(path), say
        self._fast, self._lock = fast, Lock()
        self._predictors = {bf16: Predictor(self.device, bf16=bf16) for bf16 in (False, True)}
        self._failed: tuple[bytes | None, float] | None = None
        """The manifest that did not load, and when."""
        self._loaded = self._load({})
        _return_freed_memory()

    @property
    def stale(self) -> bool:
        return self._failed is not None

    def tasks(self) -> dict[str, Task]:
        return self._current().tasks

    def answerer(self, task: str | None, fast: bool | None, unknown: bool) -> Answerer:
        """It goes on answering as the model is now, whatever becomes of the folder."""
        loaded = self._current()
        key = self._key(_name(task, tuple(loaded.tasks)), fast, unknown)
        if key not in loaded.answerers:
            with self._lock, self._store.reading() as snapshot:
                _name(key.name, snapshot.names)  # It may have been removed just now.
                if key not in loaded.answerers:
                    loaded.answerers[key] = self._on_demand(snapshot, key)
        return loaded.answerers[key]

    def _key(self, name: str, fast: bool | None = None, unknown: bool = False) -> _Key:
        return _Key(name, (self._fast if fast is None else fast) and has_bf16(self.device), unknown)

    def _on_demand(self, snapshot: Snapshot, key: _Key) -> Answerer:
        try:
            return self._answerer(snapshot, key)
        except ModelError as error:
            status = 503 if isinstance(error, DamagedFileError) else 422
            # Outside the command's context, options are named as the query names them.
            raise HTTPException(status, Context().run(str, error)) from error

    def _answerer(self, snapshot: Snapshot, key: _Key) -> Answerer:
        predictor = self._predictors[key.bf16]
        return Answerer(snapshot, key.name, predictor, self._say, unknown=key.unknown)

    def _manifest(self) -> bytes | None:
        with suppress(OSError):
            return (self._store.path / MANIFEST).read_bytes()
        return None

    def _current(self) -> _Loaded:
        """Each request looks, so the first after a command has ended sees its change."""
        manifest = self._manifest()
        if manifest is None or manifest != self._loaded.manifest or self._failed:
            with self._lock:
                self._follow()
        return self._loaded

    def _follow(self) -> None:
        manifest, failed = self._manifest(), self._failed
        if manifest is not None and manifest == self._loaded.manifest:
            self._failed = None
        elif not failed or failed[0] != manifest or time.monotonic() >= failed[1] + RETRY_SECONDS:
            try:
                self._loaded, self._failed = self._load(self._loaded.answerers), None
                _return_freed_memory()
                self._say(
                    f"Took up a change. The model has {count(len(self._loaded.tasks), 'task')}."
                )
            except (ModelError, torch.OutOfMemoryError) as error:
                if not failed or failed[0] != manifest:
                    self._say(f"Still serving the model as it was. {error}")
                self._failed = manifest, time.monotonic()

    def _load(self, earlier: dict[_Key, Answerer]) -> _Loaded:
        """Every task, while the earlier ones are still held, so that shared layers stay loaded."""
        before = self._manifest()
        with self._store.reading() as snapshot:
            # After a commit in between, it is not known which of the two the snapshot shows.
            manifest = before if before == self._manifest() else None
            answerers = {
                key: one
                for key, one in earlier.items()
                if key.name in (ALL, AUTO, *snapshot.names)
                and one.serves(snapshot, key.name, self._predictors[key.bf16], unknown=key.unknown)
            }
            for key in map(self._key, snapshot.names):
                answerers[key] = answerers.get(key) or self._answerer(snapshot, key)
            return _Loaded(manifest, {n: snapshot.task(n) for n in snapshot.names}, answerers)


def _return_freed_memory() -> None:
    """Old weights leave holes in the heap of each thread that has loaded some. glibc would keep
    them, and the process would grow with every change."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _name(task: str | None, names: tuple[str, ...]) -> str:
    if not names:
        raise HTTPException(404, "The model has no tasks.")
    if task is None and len(names) > 1:
        raise HTTPException(
            422, f"The model has {len(names)} tasks. Name one with ?task=; /v1/tasks lists them."
        )
    if (name := named_or_only(names, task)) not in (ALL, AUTO, *names):
        raise HTTPException(404, f"The model has no task {name!r}. /v1/tasks lists those it has.")
    return name
