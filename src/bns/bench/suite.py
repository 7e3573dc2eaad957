"""`bns bench paper`: the suite of experiments behind the manual's results page."""

from dataclasses import replace
from pathlib import Path

from bns.baselines import baselines
from bns.bench.experiment import Experiment, bench
from bns.bench.run_log import holds_benchmark
from bns.bench.streams import STREAMS, find_dataset
from bns.bench.streams.ctrl import SHORT
from bns.bench.summary import Report, summarise
from bns.core.errors import DataError
from bns.core.events import Listener
from bns.data.files import existing

_EVERY = (*baselines(grey=True), "bns", "bns-paper")
_SIMILARITY = ("bns-paper-cosine", "bns-paper-none")
_ABLATIONS = (
    *("bns-obvious", "bns-random", "bns-blind", "bns-no-heads", "bns-no-refresh"),
    *_SIMILARITY,
)
_MIXED = ("latest", "nearest", "joint", "hat", "mntdp", "bns", "bns-paper", *_ABLATIONS)
_CHIEF = ("hat", "bns", "bns-paper")
"""These and `independent` have several seeds, where a stream is cheap."""
_FEMNIST = Experiment(stream="femnist", methods=_CHIEF, seeds=5, tuning_epochs=21)
# Both efforts give the paper's 10 epochs.
_MNIST_5 = Experiment(stream="mnist-5", methods=_CHIEF, seeds=3, effort=0.95, tuning_epochs=3)
_MNIST_2 = replace(_MNIST_5, stream="mnist-2", effort=1.5, tuning_epochs=2)
_CIFAR = Experiment(
    stream="cifar100-50", methods=("bns", "hat", "bns-paper"), effort=0.27, always_flip=True
)
_CTRL = Experiment(
    stream="ctrl-minus",
    methods=("latest", "nearest", "mntdp", "bns", "bns-obvious", "bns-random", "bns-blind"),
    seeds=3,
    effort=0.3,
    # The references get the time that bns may take, and mntdp the rate that was tuned on `mixed`.
    settings={"latest.span": 1.5, "nearest.span": 1.5, "mntdp.pace": 1.0},
)
_CTRLS = (
    *(replace(_CTRL, stream=f"ctrl-{name}") for name in SHORT),
    replace(_CTRL, stream="ctrl-long", methods=_CTRL.methods[:5], seeds=1, effort=0.2),
)
"""They are not the paper's and need data that cannot be downloaded, so they may be left out."""
SUITE = (
    (("femnist",), _FEMNIST),
    (
        ("femnist",),
        replace(_FEMNIST, methods=(*_EVERY, *_ABLATIONS), seeds=1, settings={"gem.batch": 128}),
    ),
    (("mnist",), _MNIST_5),
    (("mnist",), replace(_MNIST_5, methods=(*_EVERY, *_SIMILARITY), seeds=1)),
    (("mnist",), _MNIST_2),
    # Tuning at the full length chooses this pace. The short one chooses a worse.
    (("mnist",), replace(_MNIST_2, methods=_EVERY, seeds=1, settings={"sgd.pace": 0.03})),
    (
        ("cifar100-first20", "cifar100"),
        Experiment(
            stream="cifar100-first10",
            methods=_EVERY,
            effort=0.55,  # 20 epochs
            settings={"gem.epochs": 5, "gem.batch": 64},
        ),
    ),
    (("",), Experiment(stream="mixed", methods=_MIXED, seeds=3, effort=0.3)),
    *((("",), experiment) for experiment in _CTRLS),
    (
        ("femnist",),
        replace(
            _FEMNIST,
            methods=("bns-literal",),
            seeds=1,
            # A fifth of the paper's epochs, so five times its rate: at 0.01 it barely learns.
            settings={"bns-literal.epochs": 20, "bns-literal.rate": 0.05},
        ),
    ),
    (("cifar100",), _CIFAR),  # 10 epochs
    (("cifar10",), replace(_CIFAR, stream="cifar10-5", effort=1.0)),  # 12 epochs
    (("cifar10",), replace(_CIFAR, stream="cifar10-2", effort=1.0)),  # 7 epochs
)
"""Each experiment, after the names that its data may have in the folder of datasets."""

_DOWNLOADED = ("cifar100-50", "cifar10-5", "cifar10-2")
"""Unless the folder has their data. `mixed` needs the others' there in any case."""


def run_suite(
    datasets: Path, out: Path, *, device: str | None, ray: str | None, listener: Listener
) -> None:
    """Each stream has a subfolder of `out`."""
    datasets, planned = existing(datasets), []
    for names, experiment in SUITE:
        if experiment in _CTRLS and not find_dataset(datasets, "eurosat"):
            continue
        data = find_dataset(datasets, *names)
        if data is None and experiment.stream not in _DOWNLOADED:
            raise DataError(f"{datasets} has no {' or '.join(names)}. Put that dataset there.")
        planned.append(replace(experiment, data=data))
    for experiment in planned:
        bench(experiment, out / experiment.stream, device=device, ray=ray, listener=listener)


def suite_folders(out: Path) -> dict[str, Path]:
    return {stream: out / stream for stream in STREAMS}


def gather_reports(out: Path) -> dict[str, Report]:
    reports = map(summarise, filter(holds_benchmark, suite_folders(out).values()))
    return {report.conditions.stream: report for report in reports if report.results}
