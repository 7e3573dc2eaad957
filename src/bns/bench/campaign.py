"""The runs behind the results page, and the page."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from bns.baselines import baselines
from bns.bench.experiment import Experiment, bench
from bns.bench.published import published
from bns.bench.reading import find_dataset
from bns.bench.records import CONDITIONS
from bns.bench.streams import STREAMS
from bns.bench.summary import Report, Result, summarise
from bns.bench.tables import Table, figure, markdown
from bns.core.errors import DataError
from bns.core.events import Listener
from bns.data.files import existing

_EVERY = (*baselines(grey=True), "bns", "bns-paper")
_ABLATIONS = (
    *("bns-obvious", "bns-random", "bns-blind", "bns-no-heads", "bns-no-refresh"),
    *("bns-paper-cosine", "bns-paper-none"),
)
_MIXED = ("latest", "nearest", "joint", "hat", "mntdp", "bns", "bns-paper", *_ABLATIONS)
_FEMNIST = Experiment(
    stream="femnist",
    methods=(*_EVERY, *_ABLATIONS),
    seeds=5,
    effort=0.5,  # 21 epochs
    settings={"gem.batch": 128},
)
_MNIST = Experiment(stream="mnist-2", methods=_EVERY, seeds=3, effort=0.3)
_WHOLE_GENERATOR = {"hnet.generator_span": 8, "hnet.beta": 0.01, "hnet.pace": 1.0}
"""Its authors' 2,000 steps in spite of the few epochs, and what tuning chose at the usual span."""
_CIFAR = Experiment(
    stream="cifar100-50", methods=("bns", "hat", "bns-paper"), effort=0.27, always_flip=True
)
CAMPAIGN = (
    (("femnist",), _FEMNIST),
    (("mnist",), replace(_MNIST, stream="mnist-5", settings=_WHOLE_GENERATOR)),
    (("mnist",), _MNIST),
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
    (("cifar10",), replace(_CIFAR, stream="cifar10-5", effort=1.0)),  # 11 epochs
    (("cifar10",), replace(_CIFAR, stream="cifar10-2", effort=1.0)),  # 7 epochs
)
"""Each experiment, after the names that its data may have in the folder of datasets."""

_DOWNLOADED = ("cifar100-50", "cifar10-5", "cifar10-2")
"""Unless the folder has their data. `mixed` needs the others' there in any case."""
_CLAIMS = {"BNS beats HAT": "hat", "The similarity state helps": "bns-paper-none"}
_TOLERANCE = 2.0
_NOT_RUN = "not run"


def run_campaign(
    datasets: Path, out: Path, *, device: str | None, ray: str | None, listener: Listener
) -> None:
    """Each stream has a subfolder of `out`."""
    datasets, planned = existing(datasets), []
    for names, experiment in CAMPAIGN:
        data = find_dataset(datasets, *names)
        if data is None and experiment.stream not in _DOWNLOADED:
            raise DataError(f"{datasets} has no {' or '.join(names)}. Put that dataset there.")
        planned.append(replace(experiment, data=data))
    for experiment in planned:
        bench(experiment, out / experiment.stream, device=device, ray=ray, listener=listener)


def gather_reports(out: Path) -> dict[str, Report]:
    folders = (out / stream for stream in STREAMS if (out / stream / CONDITIONS).exists())
    reports = (summarise(folder) for folder in folders)
    return {report.conditions.stream: report for report in reports if report.results}


def page(reports: Mapping[str, Report]) -> str:
    found = {(name, one.method): one for name in reports for one in reports[name].results}
    overview = Table(
        "ACC in percent, with the paper's in brackets",
        ("method", *STREAMS),
        [
            (method, *(_cell(stream, method, found.get((stream, method))) for stream in STREAMS))
            for method in (*_EVERY, *_ABLATIONS, "bns-literal")
        ],
    )
    claims = Table(
        "The paper's claims: the ACC of bns-paper less that of a rival, paired by seed",
        ("claim", "rival", *STREAMS),
        [
            (claim, rival, *(_verdict(reports.get(stream), rival) for stream in STREAMS))
            for claim, rival in _CLAIMS.items()
        ],
    )
    return "\n".join(
        [
            "# Results\n",
            "Written from result files by `bns bench paper --out DIR --page FILE`. "
            "[bench.md](bench.md) describes the methods and the protocol.\n",
            f'"Short" marks a baseline more than {_TOLERANCE:.0f} points below its published ACC, '
            "or a form of BNS more than one published deviation below.\n",
            "A figure with a deviation is a mean over seeds, and one without is from one seed. "
            "Each stream's tables give the seeds and the epochs, which are fewer than the paper's. "
            "Compare CPU seconds, since runs may have shared a machine.\n",
            "## Overview\n",
            overview.markdown(),
            claims.markdown(),
            *(f"## {name}\n\n{markdown(reports[name])}" for name in STREAMS if name in reports),
        ]
    )


def _cell(stream: str, method: str, result: Result | None) -> str:
    paper = result.published if result else published(stream, method)
    # CelebA may not be redistributed, so the campaign never includes it.
    text = "not measured" if stream == "fceleba" else _NOT_RUN
    if result:
        text = figure(result.acc, result.acc_sd)
        allowed = paper and (paper.acc_sd if method.startswith("bns") else _TOLERANCE)
        if paper and allowed and result.acc < paper.acc - allowed:
            text += ", short"
    return f"{text} ({figure(paper.acc)})" if paper else text


def _verdict(report: Report | None, rival: str) -> str:
    for one in report.comparisons if report else ():
        if (one.method, one.rival) == ("bns-paper", rival):
            return f"{one.difference:+.2f}, {one.verdict}"
    return _NOT_RUN
