"""Makes an experiment's runs on a Ray cluster. Only this process writes to the results' folder."""

import pickle
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import safetensors.numpy

from bns.bench import records
from bns.bench.course import Course, Entry
from bns.bench.literal import BnsLiteral
from bns.bench.methods import Entrant
from bns.bench.product import Bns
from bns.bench.records import Run, Split
from bns.cluster.driver import environment
from bns.cluster.packing import pack
from bns.cluster.pool import Pool
from bns.core.events import Listener, Progress, ignore
from bns.core.route import Arrays
from bns.networks.encoder import load_encoder
from bns.networks.state import arrays_of


def spread(
    pool: Pool, course: Course, listener: Listener, entrants: Sequence[Entrant], seeds: range
) -> Iterator[None]:
    """The splits, then the tuning, then the runs, each side by side."""
    for entrant in entrants:
        pack(entrant, entrant.learner)  # Refuses what cannot travel, before hours of other work.
    encodes = any(issubclass(entrant.learner, Bns | BnsLiteral) for entrant in entrants)
    encoder = arrays_of(load_encoder().resnet) if encodes else None
    state = pool.share(_Remote, replace(course, device=pool.device), encoder)

    def splits(seed: int) -> list[Split]:
        return records.read(course.splits(seed), list[Split]) or []

    def make(activity: str, entries: Sequence[Entry]) -> Iterator[None]:
        missing = [entry for entry in entries if not course.finished(entry)]
        known = {seed: splits(seed) for seed in seeds}
        calls = [(pack(entry, entry.entrant.learner), known[entry.seed]) for entry in missing]
        listener(Progress(activity))
        for count, (index, run) in enumerate(pool.map(_Remote.follow, state, calls), 1):
            records.write(course.out / missing[index].file, run)
            shutil.rmtree(course.work(missing[index]), ignore_errors=True)
            listener(Progress(activity, count / len(missing)))
            yield

    listener(Progress("choosing flips"))
    calls = [(seed, splits(seed)) for seed in seeds if len(splits(seed)) < len(course.stream.tasks)]
    for index, made in pool.map(_Remote.divide, state, calls):
        records.write(course.splits(calls[index][0]), made)
    list(make("tuning", [entry for one in entrants for entry in course.tuning(one)]))
    yield from make("running", [course.tuned(one, seed) for seed in seeds for one in entrants])
    yield  # The tables may lag behind runs that were already there.


class _Remote:
    """A worker's course. Each call has a scratch folder, so nothing is left on the node."""

    def __init__(self, course: Course, encoder: Arrays | None) -> None:
        self._course, self._encoder = course, encoder

    def divide(self, seed: int, splits: list[Split]) -> list[Split] | None:
        with self._scratch(seed, splits) as course:
            course.lessons(seed, ignore)
            return records.read(course.splits(seed), list[Split])

    def follow(self, packed: bytes, splits: list[Split]) -> Run:
        entry: Entry = pickle.loads(packed)
        with self._scratch(entry.seed, splits) as course:
            if self._encoder is None or not entry.entrant.learner.uses_imagenet:
                return course.follow(entry, ignore)
            safetensors.numpy.save_file(self._encoder, course.out / "model.safetensors")
            with environment({"BNS_ENCODER": str(course.out)}):
                return course.follow(entry, ignore)

    @contextmanager
    def _scratch(self, seed: int, splits: list[Split]) -> Iterator[Course]:
        with TemporaryDirectory(prefix="bns-") as folder:
            course = replace(self._course, out=Path(folder))
            records.write(course.splits(seed), splits)
            yield course
