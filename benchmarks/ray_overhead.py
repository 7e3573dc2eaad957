"""What Ray costs on three CIFAR-100 tasks, and what more workers would gain.

The tasks are learned once, to record each round's trials. Two plain processes then run those
rounds, and after them a loopback cluster of two nodes. Each has one thread, so keep two cores idle.
"""

import argparse
import heapq
import json
import os
import pickle
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import lru_cache, partial
from multiprocessing import get_context
from pathlib import Path
from unittest import mock

import torch

import bns
from bns.core.events import ignore
from bns.search.executor import Executor
from bns.search.trainer import Trainer
from bns.search.trial import Outcome, Trial

TASKS = (("apple", "aquarium_fish"), ("baby", "bear"), ("beaver", "bed"))
WORKERS = 2
CPU = torch.device("cpu")
Round = Callable[[Sequence[Trial]], Iterable[Outcome]]


@dataclass
class Search:
    parts: tuple
    """A trainer's data and architecture."""
    weights: dict = field(default_factory=dict)
    rounds: list[Sequence[Trial]] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)

    def trainer(self) -> Trainer:
        return Trainer(*self.parts, self.weights.__getitem__, CPU)


def record(data: Path, effort: float, folder: Path) -> tuple[list[Search], float]:
    """The searches, and the seconds that `learn` spent outside their rounds."""
    from bns.cluster.trials import digests_in

    searches: dict[Trainer, Search] = {}
    run, in_rounds = Executor.run, 0.0

    def recording(executor: Executor, trials: Sequence[Trial], on_progress: Callable) -> list:
        nonlocal in_rounds
        start, bench = time.perf_counter(), executor.trainer
        search = searches.setdefault(bench, Search((bench.data, bench.backbone.architecture)))
        search.weights |= {digest: bench.lookup(digest) for digest in digests_in(list(trials))}
        search.rounds += [trials] if trials else []
        search.outcomes += (outcomes := run(executor, trials, on_progress))
        in_rounds += time.perf_counter() - start
        return outcomes

    model, start = bns.Model(folder / "model", device="cpu"), time.perf_counter()
    with mock.patch.object(Executor, "run", recording):
        for classes in TASKS:
            model.learn(data, classes[0], read=bns.ReadOptions(classes=classes), effort=effort)
    return list(searches.values()), time.perf_counter() - start - in_rounds


def replay(searches: list[Search], begin: Callable[[Search], Round]) -> list[dict]:
    """Each round's seconds, and its candidates'. A search's first includes sending the images."""
    rounds = []
    for search in searches:
        start, outcomes = time.perf_counter(), []
        run = begin(search)
        for trials in search.rounds:
            outcomes += (new := list(run(trials)))
            now = time.perf_counter()
            rounds.append({"seconds": now - start, "candidates": [one.seconds for one in new]})
            start = now
        for ours, theirs in zip(outcomes, search.outcomes, strict=True):
            if (ours.route, ours.logits_NC.tobytes()) != (theirs.route, theirs.logits_NC.tobytes()):
                raise SystemExit("An outcome differs from that of one process.")
    return rounds


def warm_up(state: object = None) -> int:
    """The first optimiser of a process imports much of torch, which is start-up too."""
    torch.optim.SGD([torch.zeros(1, requires_grad=True)]).step()
    time.sleep(0.5)
    return os.getpid()


def until_all_are_warm(ask: Callable[[], Iterable[int]]) -> None:
    warm: set[int] = set()
    while len(warm) < WORKERS:
        warm.update(ask())


@lru_cache(maxsize=1)
def load(file: Path) -> Trainer:
    return pickle.loads(file.read_bytes()).trainer()


def train(file: Path, trial: Trial) -> Outcome:
    return load(file).run(trial)


def on_processes(searches: list[Search], folder: Path) -> list[dict]:
    with ProcessPoolExecutor(WORKERS, get_context("spawn")) as processes:

        def begin(search: Search) -> Round:
            file = folder / str(id(search))
            file.write_bytes(pickle.dumps(Search(search.parts, search.weights)))
            return partial(processes.map, partial(train, file))

        until_all_are_warm(lambda: processes.map(warm_up, range(WORKERS)))
        return replay(searches, begin)


def on_ray(searches: list[Search]) -> list[dict]:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from loopback import loopback_cluster

    from bns.cluster.actors import Actors
    from bns.cluster.pool import Pool
    from bns.cluster.trials import PoolExecutor

    with loopback_cluster(WORKERS), closing(Pool(Actors(), 1, ignore, gpus=False)) as pool:

        def begin(search: Search) -> Round:
            return partial(PoolExecutor(search.trainer(), None, pool).run, on_progress=ignore)

        state = pool.share(dict)
        until_all_are_warm(lambda: (pid for _, pid in pool.map(warm_up, state, [()] * WORKERS)))
        return replay(searches, begin)


def span(candidates: Sequence[float], workers: int) -> float:
    """A round's seconds when each candidate, in order, goes to the first free worker."""
    free_at = [0.0] * workers
    for seconds in candidates:
        heapq.heapreplace(free_at, free_at[0] + seconds)
    return max(free_at)


def project(rounds: list[dict], serial: float, workers: int) -> dict[str, float]:
    """Against one worker without Ray. Each round keeps the waiting that was measured in it."""
    alone = sum(sum(one["candidates"]) for one in rounds)
    waiting = sum(max(0, one["seconds"] - span(one["candidates"], WORKERS)) for one in rounds)
    spread = waiting + sum(span(one["candidates"], workers) for one in rounds)
    return {"rounds": alone / spread, "learn": (serial + alone) / (serial + spread)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="CIFAR-100, or at least its first six classes")
    parser.add_argument("--effort", type=float, default=1.0)
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)

    with tempfile.TemporaryDirectory() as scratch:
        searches, serial = record(arguments.data, arguments.effort, Path(scratch))
        plain = on_processes(searches, Path(scratch))  # Before Ray's own processes take any time.
    spread = on_ray(searches)
    plain_seconds, ray_seconds = (sum(one["seconds"] for one in each) for each in (plain, spread))
    figures = {
        "plain_seconds": plain_seconds,
        "ray_seconds": ray_seconds,
        "overhead": ray_seconds / plain_seconds - 1,
        "seconds_outside_rounds": serial,
        "projected_speed_up": {count: project(spread, serial, count) for count in (2, 8, 64)},
        "rounds": {"plain": plain, "ray": spread},
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
