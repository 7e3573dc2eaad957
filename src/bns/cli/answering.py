"""The commands that put a task to work: `predict` and `evaluate`."""

import csv
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument

import bns
from bns.cli import options as o
from bns.cli.progress import watching
from bns.cli.terminal import show, show_json, show_table, tell
from bns.core.text import cell

if TYPE_CHECKING:
    from bns.model.predictions import Predictions
    from bns.model.results import Evaluation

_PARTS = {
    "all": "the data",
    "train": "the train part",
    "val": "the val part",
    "test": "the test part",
}
_CONFUSIONS_SHOWN = 10


def predict(
    model: o.ModelPath,
    images: Annotated[list[Path], Argument(metavar="IMAGE_OR_FOLDER...", help="What to label.")],
    task: o.TaskName = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Label images, as CSV: path, label, probability."""
    answers = bns.Model(model, device=device).predict(images, task)
    if as_json:
        rows = [prediction._asdict() for prediction in answers]
        show_json({"task": answers.task, "version": answers.version, "predictions": rows})
    else:
        _predicted(answers)
    for path, error in zip(answers.paths, answers.errors, strict=True):
        if error:
            tell(f"Error: {path} cannot be read ({error}). Its row has no label.")
    if any(answers.errors):
        raise typer.Exit(1)


def evaluate(
    model: o.ModelPath,
    data: o.DataPath,
    task: o.TaskName = None,
    device: o.Device = None,
    classes: o.Classes = None,
    image_column: o.ImageColumn = None,
    label_column: o.LabelColumn = None,
    as_json: o.Json = False,
) -> None:
    """Measure a task on labelled images: the test part, else val, else all."""
    read = o.reading(classes, image_column, label_column)
    with watching() as listener:
        result = bns.Model(model, device=device, listener=listener).evaluate(data, task, read=read)
    (show_json if as_json else _evaluated)(result)


def _predicted(predictions: "Predictions") -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(("path", "label", "probability"))
    for path, label, probability, _ in predictions:
        writer.writerow((cell(path), cell(label or ""), f"{probability:.6f}" if label else ""))


def _evaluated(result: "Evaluation") -> None:
    from bns.data.wording import count

    low, high = result.interval
    show(
        f"{result.task!r} is right on {result.accuracy:.2%} of the {count(result.images, 'image')} "
        f"in {_PARTS[result.part]} (95% interval {low:.1%} to {high:.1%}).",
        f"Balanced accuracy: {result.balanced_accuracy:.2%}.",
    )
    if result.trained_on or result.held_out:
        show(
            f"This flatters it: it was trained on {result.trained_on:,} of these images, and "
            f"{result.held_out:,} more chose its plan."
        )
    elif result.trained_on is not None:
        show("None of these images took part in learning it.")
    show_table(
        ("class", "images", "recall", "precision"),
        (
            (
                c.name,
                c.images,
                f"{c.recall:.1%}",
                "" if c.precision is None else f"{c.precision:.1%}",
            )
            for c in result.per_class
        ),
    )
    if worst := result.confusions[:_CONFUSIONS_SHOWN]:
        show("The commonest confusions:")
        show_table(
            ("class", "taken for", "images"), ((c.label, c.predicted, c.images) for c in worst)
        )
