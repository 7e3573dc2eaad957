"""The commands that put a task to work: `predict` and `evaluate`."""

import atexit
import gc
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

import bns
from bns.cli import options as o
from bns.cli.progress import watching
from bns.cli.terminal import show, show_json, show_table, tell
from bns.core.events import Event, Note

if TYPE_CHECKING:
    from bns.api import PredictOptions
    from bns.predictions import Answers
    from bns.results import Evaluation

_PARTS = {
    "all": "the data",
    "train": "the train part",
    "val": "the val part",
    "test": "the test part",
}
_CONFUSIONS_SHOWN = 10
_ROUNDING = 1e-9
"""A mean of recalls can miss the very figure that it equals."""


@contextmanager
def _seldom_collecting() -> Iterator[None]:
    """Searching PyTorch's and timm's modules for garbage took a fifth of a short run."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # Python collects once more as it ends.
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@_seldom_collecting()
def predict(
    model: o.ModelPath,
    images: o.Images,
    task: Annotated[
        str | None,
        Option(help="A task's name; all for every task; auto to pick one for each image."),
    ] = None,
    top: Annotated[
        int | None, Option(metavar="K", help="Also list the K likeliest classes.")
    ] = None,
    min_probability: Annotated[
        float, Option(metavar="P", help="Leave the label empty below this, from 0 to 1.")
    ] = 0,
    unknown: Annotated[
        bool, Option("--unknown", help="Leave the label empty for an image unlike the task's.")
    ] = False,
    fast: Annotated[
        bool, Option("--fast", help="Use reduced precision, where that is quicker.")
    ] = False,
    ray: o.Ray = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Label images, as CSV: path, label, probability."""
    from bns.cli import answer_formats
    from bns.data.wording import count
    from bns.predictions import Predictions, document

    opened, ranked = bns.Model(model, device=device, listener=_tell_notes), top is not None
    options: PredictOptions = {
        "top": 1 if top is None else top,
        "min_probability": min_probability,
        "unknown": unknown,
        "fast": fast,
        "ray": ray,
    }
    pieces: Iterable[Answers] = (
        [opened.predict(images, task, **options)]
        if as_json
        else opened.predict_batches(images, task, **options)
    )
    failed, unfamiliar, measured = False, Counter[str](), Counter[str]()
    for piece, answers in enumerate(pieces):
        if as_json:
            show_json(document(answers, ranked))
        else:
            answer_formats.print_csv(answers, ranked, header=piece == 0)
        for part in answer_formats.parts(answers):
            name = repr(part.task) if isinstance(part, Predictions) else "every task"
            unfamiliar[name] += part.unfamiliar
            measured[name] += sum(map(math.isfinite, part.familiarity))
        first = answer_formats.parts(answers)[0]
        failed |= tell_unreadable(first.paths, first.errors, "Its row has no label.")
    for name, total in (+measured).items():
        advice = "They have no label." if unknown else "--unknown leaves them without a label."
        tell(
            f"Unfamiliar to {name}: {unfamiliar[name]:,} of {count(total, 'image')}."
            + f" About 5% of a task's own are. {advice}" * bool(unfamiliar[name])
        )
    if failed:
        raise typer.Exit(1)


def tell_unreadable(paths: Iterable[str], errors: Sequence[str | None], result: str) -> bool:
    """Whether there were any."""
    for path, error in zip(paths, errors, strict=True):
        if error:
            tell(f"Error: {path} cannot be read ({error}). {result}")
    return any(errors)


@o.reads_data(without=("group",))
def evaluate(
    model: o.ModelPath,
    data: o.DataPath,
    task: o.TaskName = None,
    fail_under: Annotated[
        str | None, Option(metavar="X", help="Fail if the accuracy is under X: 0.9 or 90%.")
    ] = None,
    fail_under_balanced: Annotated[
        str | None, Option(metavar="X", help="The same, for the balanced accuracy.")
    ] = None,
    fail_under_recall: Annotated[
        list[str] | None,
        Option(metavar="CLASS=X", help="The same, for the recall of one class. Repeatable."),
    ] = None,
    mistakes: Annotated[
        Path | None, Option(metavar="FILE", help="List the wrong answers in this CSV file.")
    ] = None,
    device: o.Device = None,
    as_json: o.Json = False,
    *,
    read: "bns.ReadOptions",
) -> None:
    """Measure a task on labelled images: the test part, else val, else all."""
    least = _bar("--fail-under", fail_under)
    least_balanced = _bar("--fail-under-balanced", fail_under_balanced)
    least_recalls = o.class_shares("--fail-under-recall", fail_under_recall)
    with watching() as listener:
        opened = bns.Model(model, device=device, listener=listener)
        result = opened.evaluate(data, task, read=read, mistakes=mistakes)
    recalls = {name: result.recall(name) for name in least_recalls}
    (show_json if as_json else _evaluated)(result)
    verdicts = (
        _passes("accuracy", result.accuracy, least),
        _passes("balanced accuracy", result.balanced_accuracy, least_balanced),
        *(_passes(f"recall of {c!r}", recalls[c], x) for c, x in least_recalls.items()),
    )
    if not all(verdicts):
        raise typer.Exit(1)


def _tell_notes(event: Event) -> None:
    if isinstance(event, Note):
        tell(event.text)


def _bar(option: str, text: str | None) -> float | None:
    return None if text is None else o.share(option, text)


def _passes(figure: str, value: float, least: float | None) -> bool:
    if least is None:
        return True
    passed = value >= least - _ROUNDING
    verdict, relation = ("Passed", "at least") if passed else ("Failed", "under")
    tell(f"{verdict}: the {figure}, {100 * value:g}%, is {relation} {100 * least:g}%.")
    return passed


def _evaluated(result: "Evaluation") -> None:
    from bns.cli.reports import several_labels, show_classes
    from bns.core.label_sets import NONE_SHOWN
    from bns.data.wording import count

    low, high = result.interval
    show(
        f"{result.task!r} is right on {result.accuracy:.2%} of the {count(result.images, 'image')} "
        f"in {_PARTS[result.part]} (95% interval {low:.1%} to {high:.1%}).",
        several_labels(result.mean_average_precision)
        if result.multi_label
        else f"Balanced accuracy: {result.balanced_accuracy:.2%}.",
    )
    if result.trained_on or result.held_out:
        show(
            f"This flatters it: {result.trained_on:,} of these images, or copies of them, trained "
            f"it or a task that it inherited from, and {result.held_out:,} more chose a plan."
        )
    elif result.fully_checked:
        show("None of these images took part in learning it.")
    elif result.trained_on is not None:
        show(
            "No image here is known to have taken part in learning it. The model has not kept all "
            "those images, so it cannot recognise every re-saved copy."
        )
    show_classes(result.per_class)
    if worst := result.confusions[:_CONFUSIONS_SHOWN]:
        show("The commonest confusions:")
        show_table(
            ("class", "taken for", "images"),
            ((c.label or NONE_SHOWN, c.predicted or NONE_SHOWN, c.images) for c in worst),
        )
