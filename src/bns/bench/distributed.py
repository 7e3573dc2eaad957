"""Makes an experiment's runs side by side. Only this process writes to the results' folder."""

import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import safetensors.numpy
import torch

from bns.bench.forms import Bns
from bns.bench.grid import RunGrid, RunSpec
from bns.bench.literal import BnsLiteral
from bns.bench.methods import MethodSpec
from bns.bench.run_log import RunLog
from bns.bench.schema import Conditions, Run, Split
from bns.bench.streams import Stream
from bns.cluster.packing import pack
from bns.cluster.pool import Pool
from bns.cluster.variables import environment
from bns.core.events import Listener, Progress, ignore
from bns.core.route import Arrays
from bns.networks.encoder import load_encoder
from bns.networks.state import arrays_of


def run_on_cluster(
    pool: Pool, grid: RunGrid, methods: Sequence[MethodSpec], seeds: range, listener: Listener
) -> Iterator[None]:
    """Makes the splits, then the tuning runs, then the runs, each side by side."""
    for method in methods:
        pack(method, method.learner)  # Refuses what cannot travel, before hours of other work.
    encodes = any(issubclass(method.learner, Bns | BnsLiteral) for method in methods)
    encoder = arrays_of(load_encoder().resnet) if encodes else None
    state = pool.share(_Worker, grid.stream, grid.conditions, pool.device, encoder)
    log = grid.log

    def make(activity: str, specs: Sequence[RunSpec]) -> Iterator[None]:
        missing = [spec for spec in specs if not grid.finished(spec)]
        for seed in {spec.seed for spec in missing}:
            grid.tasks(seed, ignore)  # Refuses a changed split here, where the folder has a name.
        calls = [(pack(spec, spec.method.learner), log.splits(spec.seed)) for spec in missing]
        listener(Progress(activity))
        for count, (index, run) in enumerate(pool.map(_Worker.run, state, calls), 1):
            grid.keep(missing[index], run)
            listener(Progress(activity, count / len(missing)))
            yield

    listener(Progress("choosing flips"))
    calls = [(s, log.splits(s)) for s in seeds if len(log.splits(s)) < len(grid.stream.tasks)]
    for index, splits in pool.map(_Worker.split, state, calls):
        log.add(*splits[len(calls[index][1]) :])
    list(make("tuning", [spec for method in methods for spec in grid.tuning(method)]))
    yield from make("running", [grid.tuned(method, seed) for seed in seeds for method in methods])
    yield  # The tables may lag behind runs that were already there.


class _Worker:
    """A worker's side. Each call has a scratch folder, so nothing is left on the node."""

    def __init__(
        self, stream: Stream, conditions: Conditions, device: torch.device, encoder: Arrays | None
    ) -> None:
        self._stream, self._conditions = stream, conditions
        self._device, self._encoder = device, encoder

    def split(self, seed: int, recorded: list[Split]) -> list[Split]:
        with self._scratch(recorded) as grid:
            grid.tasks(seed, ignore)
            return grid.log.splits(seed)

    def run(self, packed: bytes, splits: list[Split]) -> Run:
        spec: RunSpec = pickle.loads(packed)
        with self._scratch(splits) as grid:
            if self._encoder is None or not spec.method.learner.uses_imagenet:
                return grid.run(spec, ignore)
            safetensors.numpy.save_file(self._encoder, grid.log.folder / "model.safetensors")
            with environment({"BNS_ENCODER": str(grid.log.folder)}):
                return grid.run(spec, ignore)

    @contextmanager
    def _scratch(self, splits: list[Split]) -> Iterator[RunGrid]:
        with TemporaryDirectory(prefix="bns-") as folder:
            log = RunLog(Path(folder))
            log.add(self._conditions, *splits)
            yield RunGrid(self._stream, self._conditions, self._device, log)
