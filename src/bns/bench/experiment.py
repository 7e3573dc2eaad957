"""`bench`: methods on one stream, over seeds. What is finished in the folder is not run again."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path

from portalocker import AlreadyLocked, Lock

from bns.baselines import Learner
from bns.bench import records
from bns.bench.course import Course
from bns.bench.methods import REFERENCE, Entrant, enter, find
from bns.bench.records import CONDITIONS, Conditions
from bns.bench.streams import STREAMS, Stream, load_stream
from bns.bench.summary import Report, summarise
from bns.bench.tables import write_tables
from bns.core.arrays import digest_of
from bns.core.errors import BnsError
from bns.core.events import Listener, ignore
from bns.options import Request
from bns.training.hardware import choose_device


@dataclass(frozen=True, kw_only=True)
class Experiment:
    stream: str
    """A name, or a folder with a task in each subfolder."""
    methods: Sequence[str | type[Learner]]
    data: Path | None = None
    seeds: int = 1
    shuffle: bool = False
    """Gives each seed an order of tasks of its own."""
    always_flip: bool = False
    """Gives the baselines flips on every task, without the trials that would choose them."""
    network: str | None = None
    effort: float = 1.0
    settings: Mapping[str, object] = field(default_factory=dict)
    """Fixed rather than tuned, each named as "method.setting"."""

    def __post_init__(self) -> None:
        Request(effort=self.effort)  # Refuses what `learn` would, but before hours of other runs.
        if self.seeds < 1 or not self.methods:
            raise BnsError("There is nothing to run. Give at least one --method and --seeds 1.")


def bench(
    experiment: Experiment,
    out: str | os.PathLike[str],
    *,
    device: str | None = None,
    ray: str | None = None,
    listener: Listener = ignore,
) -> Report:
    """Reports the methods and seeds asked for. The tables in `out` cover all that it holds."""
    out, chosen_device = Path(out), choose_device(device)
    stream = load_stream(experiment.stream, experiment.data, experiment.network, listener)
    grey = stream.architecture.channels == 1
    asked = find(experiment.methods, grey=grey)
    entrants = enter(find([REFERENCE], grey=grey) | asked, experiment.settings)
    conditions = _conditions(experiment, stream)
    course = Course(stream, conditions, chosen_device, out)
    with _runner(course, ray, device, listener) as runner, _claimed(out):
        _agree(out / CONDITIONS, conditions)
        for _ in runner(entrants, range(experiment.seeds)):
            write_tables(summarise(out), out)
    return summarise(out, list(asked), experiment.seeds)


@contextmanager
def _runner(
    course: Course, ray: str | None, device: str | None, listener: Listener
) -> Iterator[Callable[[Sequence[Entrant], range], Iterator[None]]]:
    """What makes the missing runs. It yields whenever the folder may hold one more."""
    if ray is None:
        yield partial(_in_turn, course, listener)
        return
    from bns.bench.spread import spread
    from bns.cluster.pool import open_pool

    with open_pool(ray, listener, gpus=device != "cpu") as pool:
        yield partial(spread, pool, course, listener)


def _in_turn(
    course: Course, listener: Listener, entrants: Sequence[Entrant], seeds: range
) -> Iterator[None]:
    for seed in seeds:
        for entrant in entrants:
            for entry in course.tuning(entrant):
                course.follow(entry, listener)
            course.follow(course.tuned(entrant, seed), listener)
            yield


def _conditions(experiment: Experiment, stream: Stream) -> Conditions:
    hashes = [images.fingerprint() for task in stream.tasks for images in (task.train, task.test)]
    # A folder keeps a slash, so that it is never taken for the paper's stream of the same name.
    name = experiment.stream
    if name not in STREAMS:
        name = f"{Path(name).resolve().name}/".encode(errors="backslashreplace").decode()
    return Conditions(
        stream=name,
        architecture=stream.architecture,
        effort=experiment.effort,
        shuffle=experiment.shuffle,
        always_flip=experiment.always_flip,
        data=digest_of("".join(hashes).encode()),
    )


def _agree(file: Path, now: Conditions) -> None:
    then = records.read(file, Conditions) or now
    names = (one.name for one in fields(Conditions))
    if changed := [name for name in names if getattr(then, name) != getattr(now, name)]:
        raise BnsError(
            f"The runs in {file.parent} differ from this one in: {', '.join(changed)}. "
            f"Repeat what {file.name} there records, or give another --out."
        )
    records.write(file, now)


@contextmanager
def _claimed(out: Path) -> Iterator[None]:
    try:
        out.mkdir(parents=True, exist_ok=True)
        with Lock(out / ".lock", "ab", timeout=0):
            yield
    except AlreadyLocked:
        raise BnsError(f"Another benchmark is running in {out}. Give another --out.") from None
    except OSError as error:
        raise BnsError(
            f"Cannot write to {out}: {error}. Make room there, or give another --out."
        ) from error
