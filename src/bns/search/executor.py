"""Runs a rung's trials, and journals their outcomes so that an interrupted search resumes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Protocol

import msgspec
import numpy as np
import torch

from bns.core.arrays import digest_of
from bns.core.route import Arrays, Digest, Route
from bns.search.trainer import Trainer
from bns.search.trial import Outcome, Report, Trial

_ARRAYS = ("rows_N", "targets_N", "logits_NC")


class _Facts(msgspec.Struct):
    flipped: bool
    scale: float | None
    """JSON has no NaN, which is the scale of a training that diverged."""
    added: int
    retained: tuple[tuple[bool, ...], ...]
    seconds: float
    route: Route | None


class Journal(Protocol):
    def get(self, key: str) -> Arrays | None: ...

    def put(self, key: str, arrays: Arrays) -> None: ...


class Executor:
    def __init__(self, trainer: Trainer, journal: Journal | None = None) -> None:
        self.trainer, self._journal = trainer, journal
        data = trainer.data
        self._circumstances = journal and (
            [part.fingerprint() for part in (data.train, data.held_out, data.replayed) if part],
            None if data.train.groups is None else digest_of(data.train.groups.tobytes()),
            data.objective.weights_C.tolist(),
            *self._hardware(),
            version("bns"),
        )

    def run(self, trials: Sequence[Trial], on_progress: Report) -> list[Outcome]:
        """`on_progress` hears how much of the work is done."""
        # A time limit is never the same twice, so only having one tells trials apart.
        timeless = (replace(t, seconds=None if t.seconds is None else 0.0) for t in trials)
        keys = [digest_of(msgspec.json.encode([self._circumstances, t])) for t in timeless]
        outcomes: dict[str, Outcome] = {}

        def report(done: float) -> None:
            on_progress((len(outcomes) + done) / len(set(keys)))

        for key in keys:
            if self._journal and (remembered := self._journal.get(key)):
                outcomes[key] = _decode(remembered)
                report(0.0)
        missing = {key: t for key, t in zip(keys, trials, strict=True) if key not in outcomes}
        for position, outcome in self._train(list(missing.values()), report):
            key = list(missing)[position]
            if self._journal:
                self._journal.put(key, _encode(outcome))
            outcomes[key] = outcome
            report(0.0)
        return [outcomes[key] for key in keys]

    def _hardware(self) -> tuple[str, int]:
        """The kind of device and the threads that train, on which an outcome's bits depend."""
        return self.trainer.device.type, torch.get_num_threads()

    def _train(self, trials: Sequence[Trial], on_progress: Report) -> Iterator[tuple[int, Outcome]]:
        """Each trial's position with its outcome, in any order."""
        return enumerate(self.trainer.run(trial, on_progress) for trial in trials)


def _encode(outcome: Outcome) -> Arrays:
    facts = {name: getattr(outcome, name) for name in _Facts.__struct_fields__}
    arrays: Arrays = {name: getattr(outcome, name) for name in _ARRAYS}
    for digest, weights in outcome.fresh.items():
        arrays |= {f"{digest}/{name}": array for name, array in weights.items()}
    return arrays | {"facts": np.frombuffer(msgspec.json.encode(facts), np.uint8)}


def _decode(arrays: Arrays) -> Outcome:
    facts = msgspec.structs.asdict(msgspec.json.decode(arrays["facts"].data, type=_Facts))
    fresh: dict[Digest, Arrays] = {}
    for digest, _, name in (key.partition("/") for key in arrays if "/" in key):
        fresh.setdefault(digest, {})[name] = arrays[f"{digest}/{name}"]
    facts |= {name: arrays[name] for name in _ARRAYS} | {"scale": facts["scale"] or 1.0}
    return Outcome(**facts, fresh=fresh)
