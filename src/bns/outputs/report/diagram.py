"""The diagram of tasks by layers. Neighbouring layers of one origin are drawn as one bar."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from rich.cells import cell_len

from bns.core.plan import PRETRAINED, Action, Choice
from bns.core.route import Architecture
from bns.outputs.report.text import isolate, render, shorten
from bns.outputs.report.values import Cell, Diagram, Row

_TRUNK_WIDTH = 585
_HEAD_WIDTH = 75
_LETTER_WIDTH = 6.3
"""An estimate, since the reader's browser chooses the font. The template clips what overflows."""
_NAME_LETTERS = 24


class Look(NamedTuple):
    word: str
    phrase: str
    fill: str
    ink: str


# Blues take a layer frozen, and warm colours train a copy. Words repeat what the colours say.
LOOKS = {
    Action.NEW: Look("new", "new", "#475569", "#fff"),
    Action.REUSE: Look("reused", "reused from {}", "#fbc56a", "#1e293b"),
    Action.ADAPT: Look("adapted", "adapted from {}", "#c2410c", "#fff"),
    Action.FUSE: Look("fused", "fused from {}", "#dcb5ea", "#1e293b"),
    Action.SHARE: Look("shared", "shared with {}", "#a9d8f5", "#1e293b"),
    Action.SHARE_ADAPT: Look("shared + adapter", "shared with {} + adapter", "#1d6fb8", "#fff"),
}
_LAPSED = Look("no longer shared", "kept from {}", "#e2e8f0", "#1e293b")


@dataclass(frozen=True)
class Bar:
    x: float
    width: float
    look: Look
    masked: bool
    label: str
    tooltip: str


def draw(diagram: Diagram) -> str:
    """One SVG element, with no style sheet or ids that could clash with a notebook's."""
    numbers = diagram.numbers
    groups: dict[Architecture | None, list[tuple[str, list[Bar]]]] = defaultdict(list)
    depths = {}
    for name, row in diagram.rows.items():
        if row:
            groups[row.architecture].append((name, list(_bars(name, row, numbers))))
            depths[row.architecture] = len(row.cells)
        else:
            groups[None].append((name, []))
    bars = [bar for rows in groups.values() for _, bars in rows for bar in bars]
    return render(
        "diagram.svg",
        paper=diagram.mode == "paper",
        groups=groups,
        depths=depths,
        numbers=numbers,
        short_names={name: shorten(name, _NAME_LETTERS) for name in numbers},
        legend=[look for look in (*LOOKS.values(), _LAPSED) if any(b.look == look for b in bars)],
        any_masked=any(bar.masked for bar in bars),
        trunk_width=_TRUNK_WIDTH,
        head_width=_HEAD_WIDTH,
        letter_width=_LETTER_WIDTH,
    )


def _bars(task: str, row: Row, numbers: Mapping[str, int]) -> Iterator[Bar]:
    def bar(place: str, cell: Cell, x: float, width: float) -> Bar:
        look = _LAPSED if cell.lapsed else LOOKS[cell.choice.action]
        labels = _labels(task, cell.choice, look, numbers)
        fitting = (label for label in labels if cell_len(label) * _LETTER_WIDTH < width - 8)
        tooltip = f"{place}: {labels[0]}{', masked' if cell.choice.masked else ''}"
        return Bar(
            round(x, 1), round(width, 1), look, cell.choice.masked, next(fitting, ""), tooltip
        )

    step, start = _TRUNK_WIDTH / len(row.cells), 0
    for cell, run in groupby(row.cells):
        end = start + len(list(run))
        place = f"layer {end}" if end == start + 1 else f"layers {start + 1}-{end}"
        yield bar(place, cell, start * step, (end - start) * step)
        start = end
    head = Choice(Action.REUSE, (row.head_source,)) if row.head_source else Choice(Action.NEW)
    yield bar("head", Cell(head), _TRUNK_WIDTH + 8, _HEAD_WIDTH)


def _labels(task: str, choice: Choice, look: Look, numbers: Mapping[str, int]) -> list[str]:
    """Ever shorter ways to say where a layer came from."""
    special = {PRETRAINED: "the pretrained network", task: "its earlier version"}
    names = ", ".join(special.get(name) or isolate(name) for name in choice.sources)
    marks = {name: f"#{numbers[name]}" for name in choice.sources if name in numbers}
    marks[PRETRAINED] = "pre"
    short = " ".join(marks.get(name, "?") for name in choice.sources)
    return [look.phrase.format(names), look.phrase.format(short), short, look.word]
