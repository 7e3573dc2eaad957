"""The pictures of a model's page."""

from collections.abc import Sequence
from io import BytesIO

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from PIL import Image

from bns.core.records import Attempt
from bns.outputs.report.pictures import address, styled, svg
from bns.outputs.report.text import isolate, shorten

_THUMBNAIL_SIDE = 160
_MOST_TASKS_WITH_FIGURES = 12


@styled
def similarity_chart(
    names: Sequence[str], numbers: Sequence[int], cosine_TT: NDArray[np.floating]
) -> str:
    """A heat map of cosines. A pair without one has NaN."""
    side = np.clip(0.5 * len(names), 2, 7.2)
    figure = Figure((side, side))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_facecolor("#e5e5e5")
    # Mean features are never far apart, so a scale from 0 would paint every pair dark.
    lowest = min(float(np.nanmin(cosine_TT)), 0.9)
    cells = axes.imshow(cosine_TT, cmap="Blues", vmin=lowest, vmax=1, interpolation="none")
    size = min(8.5, 50 * side / len(names))
    pairs = zip(names, numbers, strict=True)
    rows = [f"{isolate(shorten(name, 24))} #{number}" for name, number in pairs]
    axes.set_yticks(range(len(names)), rows, fontsize=size)
    axes.set_xticks(range(len(names)), list(map(str, numbers)), fontsize=size)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    if len(names) <= _MOST_TASKS_WITH_FIGURES:
        for row, column in np.argwhere(~np.isnan(cosine_TT)):
            cosine = cosine_TT[row, column]
            ink = "white" if cosine - lowest > 0.6 * (1 - lowest) else "black"
            axes.text(column, row, f"{cosine:.2f}", color=ink, ha="center", va="center")
    else:
        figure.colorbar(cells, figure.add_axes((1.02, 0.3, 0.02, 0.4)), label="cosine")
    return svg(figure, bbox_inches="tight")


@styled
def search_chart(attempts: Sequence[Attempt], rounds: Sequence[str]) -> str:
    """`rounds` lists those of all tasks, so that a round has one colour throughout the page."""
    # Fixed margins: working them out would double the time, and there is a chart for each task.
    figure = Figure((9.4, 2))
    margins = {"left": 0.06, "right": 0.82, "bottom": 0.21, "top": 0.87, "wspace": 0.2}
    reward, accuracy = figure.subplots(1, 2, gridspec_kw=margins)
    for name in dict.fromkeys(one.round for one in attempts):
        order = [number for number, one in enumerate(attempts, 1) if one.round == name]
        tried = [attempts[number - 1] for number in order]
        dots = f"oC{rounds.index(name)}"
        reward.plot(order, [one.reward for one in tried], dots, label=name)
        accuracy.plot(order, [one.accuracy for one in tried], dots, clip_on=False)
    for axes, title in ((reward, "reward"), (accuracy, "held-out accuracy")):
        axes.set_title(title, loc="left", fontsize=9)
        axes.set(xlabel="candidate", xlim=(0.2, len(attempts) + 0.8))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.locator_params("y", nbins=4)
        axes.grid(axis="y", color="#e2e8f0")
    accuracy.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.4g}%")
    accuracy.set_ylim(np.clip(accuracy.get_ylim(), 0, 1).tolist())
    figure.legend(loc="upper left", bbox_to_anchor=(0.825, 0.92), frameon=False, handletextpad=0)
    return svg(figure)


def thumbnail(pixels_CHW: NDArray[np.uint8]) -> str:
    image = Image.fromarray(np.moveaxis(pixels_CHW, 0, -1).squeeze())
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    file = BytesIO()
    image.save(file, "webp", quality=90)
    return address("webp", file)
