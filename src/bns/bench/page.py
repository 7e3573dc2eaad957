"""`bns report` for results: gathers what the page shows from the finished runs."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bns.bench.methods import REFERENCE
from bns.bench.run_log import RunLog, holds_benchmark
from bns.bench.schema import Run
from bns.bench.streams import STREAMS
from bns.bench.summary import Report, Result, summarise
from bns.bench.tables import Table, figure, protocol, tables
from bns.core.errors import BnsError
from bns.core.text import plain
from bns.outputs.files import write_file
from bns.outputs.report.result_values import MethodReport, StreamReport
from bns.store.layout import MANIFEST

_PARAMETER_BYTES = 4


def write_report(results: str | os.PathLike[str], out: str | os.PathLike[str]) -> None:
    """Writes one self-contained HTML page about a stream's folder, or a folder of those."""
    from bns.outputs.report.result_page import results_page

    results, out = Path(results), Path(out)
    if out.suffix.lower() not in (".html", ".htm"):  # So that it never replaces a result.
        raise BnsError(f"{out} is no name for a page. Give one that ends in .html.")
    reports = {folder: summarise(folder) for folder in stream_folders(results) or [results]}
    streams = [_describe(folder, report) for folder, report in reports.items()]
    if not any(stream.methods for stream in streams):
        raise BnsError(f"No run in {results} has finished. Let `bns bench` go on, then try again.")
    write_file(out, results_page(streams, _overview(reports)).encode())


def stream_folders(results: Path) -> list[Path]:
    """The paper's streams first. A model has none, whatever else its owner keeps in it."""
    if any(results.glob(str(MANIFEST))):
        return []
    if holds_benchmark(results):
        return [results]
    order = {name: place for place, name in enumerate(STREAMS)}
    folders = filter(holds_benchmark, results.glob("*/"))
    return sorted(folders, key=lambda one: (order.get(one.name, len(order)), one))


def _name(folder: Path) -> str:
    """The folder's, since two folders may hold one stream under different conditions."""
    return plain(folder.resolve().name)


def _overview(reports: Mapping[Path, Report]) -> Table:
    cells: dict[str, dict[Path, str]] = defaultdict(dict)
    for folder, report in reports.items():
        for result in report.results:
            paper = f" ({figure(result.published.acc)})" if result.published else ""
            cells[result.method][folder] = figure(result.acc) + paper
    return Table(
        "ACC in percent, with the paper's in brackets",
        ("method", *map(_name, reports)),
        [(plain(name), *(row.get(one, "-") for one in reports)) for name, row in cells.items()],
    )


def _describe(folder: Path, report: Report) -> StreamReport:
    conditions, architecture = report.conditions, report.conditions.architecture
    log, runs = RunLog(folder), defaultdict(list)
    for run in log.scored():
        runs[run.method].append(run)
    facts = [
        f"{architecture.network} at {architecture.size} px",
        f"effort {conditions.effort:g}",
        *protocol(conditions),
    ]
    return StreamReport(
        name=_name(folder),
        conditions=list(map(plain, facts)),
        tasks=[] if conditions.shuffle else [plain(split.task) for split in log.splits(0)],
        tables=[
            Table(plain(table.title), table.header, [list(map(plain, row)) for row in table.rows])
            for table in tables(report)
        ],
        methods=[_method(result, runs[result.method], report) for result in report.results],
        reference=REFERENCE,
    )


def _method(result: Result, runs: Sequence[Run], report: Report) -> MethodReport:
    architecture = report.conditions.architecture
    image_bytes = result.stored_images * architecture.channels * architecture.size**2
    return MethodReport(
        name=plain(result.method),
        accuracy_STT=np.stack([_square(run.accuracy) for run in runs]),
        seconds=result.seconds,
        stored_bytes=result.stored_parameters * _PARAMETER_BYTES + image_bytes,
        actions=result.actions,
        highlighted=any(one.method == result.method for one in report.comparisons),
    )


def _square(rows: Sequence[list[float]]) -> NDArray[np.floating]:
    return np.array([row + [np.nan] * (len(rows) - len(row)) for row in rows])
