"""The pictures of a benchmark's page. Twenty methods are too many to tell apart by colour."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from io import BytesIO
from itertools import product
from math import hypot

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from matplotlib.transforms import Bbox
from numpy.typing import NDArray
from PIL import Image
from rich.cells import cell_len

from bns.outputs.report.pictures import address, styled, svg, svg_file
from bns.outputs.report.result_values import MethodReport, StreamReport
from bns.outputs.report.text import shorten

_WIDTH = 9.4
_PANELS_ACROSS = 5
_NAME_EMS = 11
_LABEL_SIZE = 8
_OFFSETS = sorted(product(range(5, 200, 12), range(-200, 201, 5)), key=lambda gap: hypot(*gap))
_BLUE, _ORANGE, _GREY, _GRID = "#1d6fb8", "#c2410c", "#94a3b8", "#e2e8f0"
# Light throughout, so that dark figures can be read on any cell.
_HEAT = LinearSegmentedColormap.from_list("accuracy", ["#f0763a", "#fdf0d0", "#4ba3e3"])


@styled
def progress_chart(stream: StreamReport) -> str:
    """A panel for each method, with its mean accuracy on the tasks learned so far."""
    curves = {method.name: _mean_so_far(method.accuracy_STT) for method in stream.methods}
    across = min(max(len(curves), 3), _PANELS_ACROSS)
    down = -(-len(curves) // across)
    height = 0.45 + 1.45 * down
    figure = Figure((_WIDTH, height))
    margins = {"bottom": 0.42 / height, "top": 1 - 0.25 / height, "wspace": 0.12, "hspace": 0.3}
    grid = figure.add_gridspec(down, across, left=0.06, right=0.99, **margins)
    first = None
    for place, method in enumerate(stream.methods):
        axes = figure.add_subplot(grid[place], sharex=first, sharey=first)
        first = first or axes
        curve_ST, colour = curves[method.name], _colour(method)
        tasks = np.arange(1, curve_ST.shape[1] + 1)
        if stream.reference in curves:
            axes.plot(tasks, curves[stream.reference].mean(0), "--", color=_GREY, linewidth=1)
        axes.fill_between(tasks, curve_ST.min(0), curve_ST.max(0), color=colour, alpha=0.2, lw=0)
        axes.plot(tasks, curve_ST.mean(0), "o-", color=colour, markevery=[-1], clip_on=False)
        axes.set_title(_fit(method.name), loc="left", fontsize=9, pad=4)
        axes.set_xlim(0.5, len(tasks) + 0.5)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5], integer=True, min_n_ticks=1))
        _accuracy_axis(axes, ticks=5)
        is_lowest = place + across >= len(curves)
        axes.tick_params(length=0, labelleft=place % across == 0, labelbottom=is_lowest)
        axes.set_xlabel("tasks learned" if is_lowest else "")
    assert first
    first.set_ylim(np.clip(first.get_ylim(), 0, 100).tolist())
    return svg(figure)


@styled
def cost_chart(methods: Sequence[MethodReport]) -> str:
    figure = Figure((_WIDTH, 2.4 + 0.1 * len(methods)), dpi=72)  # A pixel is then a point.
    height = figure.get_figheight()
    margins = {"left": 0.06, "right": 0.98, "bottom": 0.45 / height, "top": 0.97, "wspace": 0.16}
    costs = {
        "seconds of learning": [method.seconds for method in methods],
        "MB kept between tasks": [method.stored_bytes / 1e6 for method in methods],
    }
    finals = [method.accuracy_STT[:, -1].mean() for method in methods]
    panels = figure.subplots(1, 2, gridspec_kw=margins)
    for axes, (title, cost) in zip(panels, costs.items(), strict=True):
        axes.scatter(cost, finals, 18, list(map(_colour, methods)), zorder=3)
        if 0 < 10 * min(cost) < max(cost):
            axes.set_xscale("log")
            multiples = [1, 3] if max(cost) < 1000 * min(cost) else [1]
            axes.xaxis.set_major_locator(LogLocator(subs=multiples))
            axes.xaxis.set_minor_locator(NullLocator())
            title += " (log scale)"
        else:
            axes.set_xlim(0, 1.12 * max(cost) or 1)
            axes.locator_params("x", nbins=5)
        axes.xaxis.set_major_formatter(lambda value, _: f"{value:,.9g}")
        axes.set_xlabel(title)
        axes.margins(0.12)
        _accuracy_axis(axes, ticks=7)
        _label_dots(axes, methods, list(zip(cost, finals, strict=True)))
    return svg(figure)


@styled
def lead_chart(leads: Mapping[str, Mapping[str, float]]) -> bytes:
    """An SVG file with a row for each stream, and in it a mark for each of up to four methods."""
    figure = Figure((_WIDTH, 1 + 0.27 * len(leads)), layout="constrained")
    axes = figure.subplots()
    names = dict.fromkeys(name for row in leads.values() for name in row)
    looks = zip("oDs^", (_ORANGE, "black", _BLUE, _GREY), strict=True)
    for name, (marker, colour) in zip(names, looks, strict=False):
        points = [row.get(name, np.nan) for row in leads.values()]
        fill = colour if marker == "o" else "none"  # So that no mark hides another.
        axes.plot(points, range(len(leads)), marker, ms=6, color=colour, mfc=fill, label=name)
    axes.axvline(0, color=_GREY, linewidth=1, zorder=1)
    axes.set_yticks(range(len(leads)), list(leads))
    axes.set(ylim=(len(leads) - 0.5, -0.5), xlabel="points of accuracy above independent")
    axes.grid(axis="y", color=_GRID)
    if names:
        figure.legend(loc="outside upper center", ncols=len(names), frameon=False)
    return svg_file(figure).getvalue()


def heat_map(values_HW: NDArray[np.floating], scale: tuple[float, float]) -> str:
    """A pixel for each value, transparent for NaN. The page enlarges it."""
    file = BytesIO()
    colours_HW4 = _HEAT(Normalize(*scale)(np.ma.masked_invalid(values_HW)), bytes=True)
    Image.fromarray(np.asarray(colours_HW4)).save(file, "png")
    return address("png", file)


def _mean_so_far(accuracy_STT: NDArray[np.floating]) -> NDArray[np.floating]:
    """NaN after a task that no test followed."""
    return np.tril(accuracy_STT).sum(2) / np.arange(1, accuracy_STT.shape[1] + 1)


def _ems(text: str) -> float:
    """A generous estimate of its width, since the reader's browser chooses the font."""
    return sum(1 if sign.isupper() or sign in "mw@%…" else 0.6 * cell_len(sign) for sign in text)


def _fit(name: str) -> str:
    shorter = (shorten(name, letters) for letters in range(20, 0, -1))
    return next(text for text in shorter if _ems(text) <= _NAME_EMS)


def _colour(method: MethodReport) -> str:
    return _ORANGE if method.highlighted else _BLUE


def _accuracy_axis(axes: Axes, ticks: int) -> None:
    axes.yaxis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5]))
    # The margin that makes room for labels can reach past what an accuracy can be.
    axes.yaxis.set_major_formatter(lambda at, _: f"{at:.5g}%" if 0 <= at < 100.001 else "")
    axes.tick_params("y", length=0)
    axes.grid(axis="y", color=_GRID)
    axes.set_axisbelow(True)


def _label_dots(
    axes: Axes, methods: Sequence[MethodReport], dots: Sequence[tuple[float, float]]
) -> None:
    """Each name takes the nearest free place, and a line joins it to its dot."""
    axes.autoscale_view()
    points = axes.transData.transform(dots)
    taken = [Bbox.from_bounds(x - 3, y - 3, 6, 6) for x, y in points]
    for method, dot, (x, y) in zip(methods, dots, points, strict=True):
        name = _fit(method.name)
        places = partial(_places, x, y, name, axes.bbox.frozen())
        box = next((box for box in places() if not box.count_overlaps(taken)), next(places()))
        taken.append(box)
        on_right = box.x0 > x
        end = (box.x0 if on_right else box.x1, (box.y0 + box.y1) / 2)
        at, level = axes.transData.inverted().transform(end)
        align = "left" if on_right else "right"
        axes.text(at, level, name, size=_LABEL_SIZE, color=_colour(method), ha=align, va="center")
        if hypot(end[0] - x, end[1] - y) > 6:
            line = zip(dot, (at, level), strict=True)
            axes.plot(*line, color=_GREY, linewidth=0.5, scalex=False, scaley=False)


def _places(x: float, y: float, name: str, frame: Bbox) -> Iterator[Bbox]:
    """Around a dot, nearest first."""
    width, height = _ems(name) * _LABEL_SIZE + 2, _LABEL_SIZE + 2
    for gap, rise in _OFFSETS:
        for left in x + gap, x - gap - width:
            box = Bbox.from_bounds(left, y + rise - height / 2, width, height)
            if frame.contains(*box.min) and frame.contains(*box.max):
                yield box
