"""The HTML page of a benchmark."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bns.outputs.report.diagram import LOOKS
from bns.outputs.report.result_charts import cost_chart, heat_map, progress_chart
from bns.outputs.report.result_values import StreamReport, Table
from bns.outputs.report.text import render

_MOST_TASKS_WITH_DECIMALS = 5
_MOST_TASKS_WITH_FIGURES = 10


@dataclass(frozen=True)
class Matrix:
    method: str
    picture: str
    figures: list[str]
    """Of every cell, row by row, or none where they would not fit."""


@dataclass(frozen=True)
class Matrices:
    """The mean over seeds for each method, on one scale of colours."""

    each: list[Matrix]
    tasks: int
    scale: tuple[float, float]
    key: str


def results_page(streams: Sequence[StreamReport], overview: Table) -> str:
    return render(
        "results.html",
        streams=streams,
        overview=overview,
        looks=LOOKS,
        numeric_columns=_numeric_columns,
        progress_chart=progress_chart,
        cost_chart=cost_chart,
        matrices_of=_matrices,
    )


def _numeric_columns(table: Table) -> list[bool]:
    """Those of bare numbers, which read best aligned on the right."""
    columns = zip(*table.rows, strict=True)
    return [all(re.fullmatch(r"[-\d,.]+", cell) for cell in column) for column in columns]


def _matrices(stream: StreamReport) -> Matrices:
    means_MTT = np.stack([method.accuracy_STT.mean(0) for method in stream.methods])
    tasks, highest = means_MTT.shape[1], float(np.nanmax(means_MTT))
    scale = min(float(np.nanmin(means_MTT)), max(highest - 1, 0)), max(highest, 1)
    decimals = 1 if tasks <= _MOST_TASKS_WITH_DECIMALS else 0
    each = []
    for method, mean_TT in zip(stream.methods, means_MTT, strict=True):
        cells = mean_TT.flat if tasks <= _MOST_TASKS_WITH_FIGURES else ()
        figures = ["" if np.isnan(cell) else f"{cell:.{decimals}f}" for cell in cells]
        each.append(Matrix(method.name, heat_map(mean_TT, scale), figures))
    return Matrices(each, tasks, scale, heat_map(np.linspace(*scale, 64)[None], scale))
