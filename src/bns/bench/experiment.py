"""`bench`: methods on one stream, over seeds. What is finished in the folder is not run again."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from bns.baselines import Learner
from bns.bench.environment import running_code
from bns.bench.grid import RunGrid
from bns.bench.methods import REFERENCE, MethodSpec, configure, find
from bns.bench.run_log import RunLog, holds_benchmark, locked
from bns.bench.schema import Conditions
from bns.bench.streams import STREAMS, Stream, load_stream
from bns.bench.summary import Report, summarise
from bns.bench.tables import write_tables
from bns.core.arrays import digest_of
from bns.core.errors import BnsError
from bns.core.events import Listener, ignore
from bns.options import Request
from bns.training.hardware import choose_device

Runner = Callable[[RunGrid, Sequence[MethodSpec], range, Listener], Iterator[None]]
"""Makes the missing runs of these methods and seeds, and yields as the log gains each."""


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
    tuning_epochs: int | None = None
    """The epochs of a tuning run. With None, it has as many as any other run."""

    def __post_init__(self) -> None:
        Request(effort=self.effort)  # Refuses what `learn` would, but before hours of other runs.
        if self.seeds < 1 or not self.methods:
            raise BnsError("There is nothing to run. Give at least one --method and --seeds 1.")
        if self.tuning_epochs is not None and self.tuning_epochs < 1:
            raise BnsError(f"--tuning-epochs must be at least 1, not {self.tuning_epochs}.")


def bench(
    experiment: Experiment,
    out: str | os.PathLike[str],
    *,
    device: str | None = None,
    ray: str | None = None,
    listener: Listener = ignore,
) -> Report:
    """Reports the methods and seeds asked for. The tables in `out` cover all that it holds."""
    running_code()  # Now, while the checkout is still the code that was loaded.
    out, chosen_device = Path(out), choose_device(device)
    stream = load_stream(experiment.stream, experiment.data, experiment.network, listener)
    grey = stream.architecture.channels == 1
    asked = find(experiment.methods, grey=grey)
    methods = configure(find([REFERENCE], grey=grey) | asked, experiment.settings)
    conditions = _conditions(experiment, stream)
    with _runner(ray, device, listener) as runner, locked(out):
        log = RunLog(out)
        log.start(conditions)
        grid = RunGrid(stream, conditions, chosen_device, log)
        for _ in runner(grid, methods, range(experiment.seeds), listener):
            write_tables(summarise(out), out)
    return summarise(out, list(asked), experiment.seeds)


def drop_runs(folders: Mapping[str, Path], methods: Collection[str]) -> dict[str, int]:
    """Deletes the methods' runs from each stream's folder, so that `bench` makes them again.

    It returns how many finished runs each stream has lost.
    """
    logs = {name: RunLog(folder) for name, folder in folders.items() if holds_benchmark(folder)}
    known = set()
    for name, log in logs.items():
        if log.conditions and log.conditions.stream != _stream_name(name):
            raise BnsError(
                f"{log.folder} holds runs of {log.conditions.stream}, not of {name}. Check --out."
            )
        known |= {*(run.method for run in log.runs.values()), *log.checkpoints().values()}
    if unknown := [method for method in methods or [""] if method not in known]:
        raise BnsError(
            f"There are no runs of {unknown[0]!r} to drop. Check --out, which has runs of: "
            f"{', '.join(sorted(known)) or 'no method'}."
        )
    with ExitStack() as locks:  # All first, so that a busy stream stops the whole command.
        for log in logs.values():
            locks.enter_context(locked(log.folder))
        dropped = {name: RunLog(log.folder).drop(methods) for name, log in logs.items()}
        for log in logs.values():
            write_tables(summarise(log.folder), log.folder)
    return dropped


@contextmanager
def _runner(ray: str | None, device: str | None, listener: Listener) -> Iterator[Runner]:
    if ray is None:
        yield _run_in_turn
        return
    from bns.bench.distributed import run_on_cluster
    from bns.cluster.pool import open_pool

    with open_pool(ray, listener, gpus=device != "cpu") as pool:
        yield partial(run_on_cluster, pool)


def _run_in_turn(
    grid: RunGrid, methods: Sequence[MethodSpec], seeds: range, listener: Listener
) -> Iterator[None]:
    for seed in seeds:
        for method in methods:
            for spec in grid.tuning(method):
                grid.run(spec, listener)
            grid.run(grid.tuned(method, seed), listener)
            yield


def _stream_name(given: str) -> str:
    """A folder keeps a slash, so that it is never taken for the paper's stream of the same name."""
    if given in STREAMS:
        return given
    return f"{Path(given).resolve().name}/".encode(errors="backslashreplace").decode()


def _conditions(experiment: Experiment, stream: Stream) -> Conditions:
    hashes = [images.fingerprint() for task in stream.tasks for images in (task.train, task.test)]
    return Conditions(
        stream=_stream_name(experiment.stream),
        architecture=stream.architecture,
        effort=experiment.effort,
        shuffle=experiment.shuffle,
        always_flip=experiment.always_flip,
        tuning_epochs=experiment.tuning_epochs,
        data=digest_of("".join(hashes).encode()),
    )
