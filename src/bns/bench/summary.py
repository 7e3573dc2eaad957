"""The finished runs in a folder, as means over seeds. Accuracies are in percent."""

import csv
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from itertools import permutations
from pathlib import Path
from statistics import mean, stdev
from typing import Any

import msgspec
from scipy.special import stdtrit

from bns.bench.methods import REFERENCE, methods
from bns.bench.run_log import RunLog
from bns.bench.schema import Conditions, Run
from bns.bench.streams import STREAMS
from bns.core.errors import BnsError

Matrix = Sequence[Sequence[float]]
Runs = Mapping[int, Run]
"""Of one method, by seed."""


@dataclass(frozen=True, kw_only=True)
class Published:
    """The figures of Qin et al. (2021). Their `independent` is their ACC less Trans."""

    acc: float
    acc_sd: float | None = None
    bwt: float | None = None
    bwt_sd: float | None = None
    trans: float | None = None
    trans_sd: float | None = None
    f_acc: float | None = None
    minutes: float | None = None
    """On an RTX 2080 Ti."""


@dataclass(frozen=True, kw_only=True)
class Result:
    method: str
    seeds: int
    acc: float
    acc_sd: float | None
    bwt: float | None
    bwt_sd: float | None
    trans: float | None
    trans_sd: float | None
    f_acc: float | None
    f_acc_sd: float | None
    seconds: float
    """Of learning, without tuning and testing."""
    cpu_seconds: float
    stored_parameters: int
    stored_images: int
    peak_memory: int | None
    stores: str
    uses_imagenet: bool
    epochs: tuple[int, int]
    """The fewest and the most that a task had."""
    settings: dict[str, Any]
    hardware: tuple[str, ...]
    commits: tuple[str, ...]
    """Each `Run.code` that took part."""
    notes: tuple[str, ...]
    actions: dict[str, float]
    """The percent of layers that took each, after the first task."""
    plans: list[list[str]]
    """On the first seed: for each task, each layer's action."""
    published: Published | None


@dataclass(frozen=True, kw_only=True)
class Comparison:
    method: str
    rival: str
    seeds: int
    difference: float
    """In ACC, paired by seed."""
    interval: tuple[float, float] | None
    verdict: str


@dataclass(frozen=True)
class Report:
    conditions: Conditions
    results: list[Result]
    comparisons: list[Comparison]


def summarise(out: Path, names: Sequence[str] | None = None, seeds: int | None = None) -> Report:
    """Of these methods on this many seeds, and by default of all."""
    log = RunLog(out)
    if (conditions := log.conditions) is None:
        raise BnsError(f"{out} holds no benchmark. Name a folder that `bns bench` has written.")
    if len({len(run.accuracy) for run in log.scored()}) > 1:
        raise BnsError(
            f"The runs in {out} differ in their number of tasks. "
            "Delete those that were copied from another stream."
        )
    for seed in {run.seed for run in log.scored()}:
        if len({run.split for run in log.scored() if run.seed == seed} - {None}) > 1:
            log.require_recorded_split(seed)
    runs: dict[str, dict[int, Run]] = defaultdict(dict)
    for run in log.scored():
        if seeds is None or run.seed < seeds:
            runs[run.method][run.seed] = run
    built_in = methods(grey=True)
    names = names or [name for name in dict.fromkeys([*built_in, *runs]) if name in runs]
    leads = [name for name in names if name in ("bns", "bns-paper") or name not in built_in]
    return Report(
        conditions,
        [_result(conditions, name, runs[name], runs[REFERENCE]) for name in names],
        [
            _compare(ours, theirs, runs[ours], runs[theirs])
            for ours, theirs in permutations(names, 2)
            if ours in leads and runs[ours].keys() & runs[theirs].keys()
        ],
    )


def metrics(accuracy: Matrix, independent: Sequence[float]) -> dict[str, float | None]:
    """Eq. 9 and 10. BWT and F-ACC need each task's accuracy when new, which `joint` lacks."""
    last = accuracy[-1]
    new = [row[-1] for row in accuracy] if all(accuracy) else None
    return {
        "acc": mean(last),
        "bwt": mean(last[:-1]) - mean(new[:-1]) if new and new[1:] else None,
        "trans": mean(last) - mean(independent) if independent else None,
        "f_acc": mean(new) - mean(independent) if new and independent else None,
    }


def interval(differences: Sequence[float]) -> tuple[float, float] | None:
    """Student's 95% interval for their mean. One seed gives none."""
    count = len(differences)
    if count < 2:
        return None
    half = float(stdtrit(count - 1, 0.975)) * stdev(differences) / math.sqrt(count)
    return mean(differences) - half, mean(differences) + half


def published(stream: str, method: str) -> Published | None:
    """Each of our forms of BNS stands beside the paper's one."""
    return _published().get((stream, method.replace("-paper", "").replace("-literal", "")))


@cache
def _published() -> dict[tuple[str, str], Published]:
    lines = files("bns.bench").joinpath("published.csv").read_text("utf-8").splitlines()
    return {
        (row["stream"], row["method"]): msgspec.convert(
            {name: value for name, value in row.items() if value}, Published, strict=False
        )
        for row in csv.DictReader(lines)
    }


def _result(conditions: Conditions, name: str, runs: Runs, alone: Runs) -> Result:
    every = list(runs.values())
    per_seed = [
        metrics(run.accuracy, alone[seed].accuracy[-1] if seed in alone else [])
        for seed, run in runs.items()
    ]
    figures: dict[str, Any] = {}
    for metric in per_seed[0]:
        values = [value for one in per_seed if (value := one[metric]) is not None]
        figures[metric] = mean(values) if values else None
        figures[f"{metric}_sd"] = stdev(values) if values[1:] else None
    epochs = [count for run in every for count in run.epochs]
    named = STREAMS.get(conditions.stream)
    as_in_paper = named and named.network == conditions.architecture.network
    return Result(
        method=name,
        seeds=len(every),
        **figures,
        seconds=mean(sum(run.seconds) for run in every),
        cpu_seconds=mean(sum(run.cpu_seconds) for run in every),
        stored_parameters=round(mean(run.stored_parameters for run in every)),
        stored_images=round(mean(run.stored_images for run in every)),
        peak_memory=max(run.peak_memory or 0 for run in every) or None,
        stores=every[0].stores,
        uses_imagenet=every[0].uses_imagenet,
        epochs=(min(epochs), max(epochs)),
        settings=every[0].settings,
        hardware=tuple(dict.fromkeys(run.hardware for run in every)),
        commits=tuple(dict.fromkeys(c for run in every for c in (*run.resumed_from, run.code))),
        notes=tuple(dict.fromkeys(run.note for run in every if run.note)),
        actions=_shares([layer for run in every for task in run.actions[1:] for layer in task]),
        plans=runs[min(runs)].actions,
        published=published(conditions.stream, name) if as_in_paper else None,
    )


def _shares(layers: Sequence[str]) -> dict[str, float]:
    counts = Counter(layer.removesuffix("+mask") for layer in layers)
    counts.update("mask" for layer in layers if layer.endswith("+mask"))
    return {action: 100 * count / len(layers) for action, count in counts.most_common()}


def _compare(method: str, rival: str, ours: Runs, theirs: Runs) -> Comparison:
    seeds = ours.keys() & theirs.keys()
    differences = [mean(ours[s].accuracy[-1]) - mean(theirs[s].accuracy[-1]) for s in sorted(seeds)]
    low, high = (bounds := interval(differences)) or (0.0, 0.0)
    return Comparison(
        method=method,
        rival=rival,
        seeds=len(seeds),
        difference=mean(differences),
        interval=bounds,
        verdict="win" if low > 0 else "loss" if high < 0 else "undecided",
    )
