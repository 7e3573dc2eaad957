"""Arguments that several commands take."""

import csv
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from bns.data import ReadOptions

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="The model's folder.")]
DataPath = Annotated[
    Path,
    Argument(
        metavar="DATA",
        help="Labelled images: class folders, a zip, a CSV manifest, IDX, LEAF JSON or Parquet.",
    ),
]
TaskName = Annotated[str | None, Option("--task", help="May be left out if the model has one.")]
AnyTask = Annotated[str | None, Option("--task", help="Only this task.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:1, mps... By default, the best.")]
Seed = Annotated[int, Option(help="The same seed and data give the same model.")]
Effort = Annotated[float, Option(help="Scales the training: 0.2 for a quick look, 2 for more.")]
Ray = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Train on this Ray cluster. local starts one on this machine."),
]

_READING = "Reading DATA"
Classes = Annotated[
    str | None, Option(help="Use only these classes, as a,b,c.", rich_help_panel=_READING)
]
ImageColumn = Annotated[
    str | None, Option(help="The column of images in a table.", rich_help_panel=_READING)
]
LabelColumn = Annotated[
    str | None, Option(help="The column of labels in a table.", rich_help_panel=_READING)
]
Group = Annotated[
    str | None,
    Option(
        help="Keep alike images on one side of the split: a manifest's column, a pattern on "
        "the path such as '{group}_*.jpg', or none. By default, near twins among photos.",
        rich_help_panel=_READING,
    ),
]


def names(listed: str | None) -> tuple[str, ...] | None:
    """A row of CSV, so a name that holds a comma goes in double quotes."""
    return None if listed is None else tuple(next(csv.reader([listed], skipinitialspace=True)))


def reading(
    classes: str | None,
    image_column: str | None,
    label_column: str | None,
    group: str | None = None,
) -> "ReadOptions":
    from bns.data import ReadOptions

    return ReadOptions(
        classes=names(classes), image_column=image_column, label_column=label_column, group=group
    )
