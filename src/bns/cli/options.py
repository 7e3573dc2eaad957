"""Arguments that several commands take."""

import csv
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from bns.core.errors import BnsError

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="The model's folder.")]
DataPath = Annotated[
    Path,
    Argument(
        metavar="DATA",
        help="Labelled images: a folder, a zip or tar archive, a table of labels or a data file.",
    ),
]
Images = Annotated[
    list[Path], Argument(metavar="IMAGE_OR_FOLDER...", help="Images, or folders or zips of them.")
]
TaskName = Annotated[str | None, Option("--task", help="May be left out if the model has one.")]
AnyTask = Annotated[str | None, Option("--task", help="Only this task.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:1, mps... By default, the best.")]
Seed = Annotated[int, Option(help="The same seed and data give the same model.")]
Effort = Annotated[
    float,
    Option(help="Scales the training: 0.2 for a quick look. From 2 on, photos try more."),
]
Ray = Annotated[
    str | None,
    Option(
        metavar="ADDRESS", help="Work on this Ray cluster, or with local on this machine's cores."
    ),
]


def _reading(
    kind: Any, text: str, default: object = None, metavar: str | None = None
) -> tuple[Any, object]:
    option = Option(help=text, metavar=metavar, rich_help_panel="Reading DATA")
    return Annotated[kind, option], default


_READ_OPTIONS = {
    "classes": _reading(str | None, "Use only these classes, as a,b,c."),
    "include": _reading(list[str], "Read only the images that match. Repeatable.", [], "GLOB"),
    "exclude": _reading(list[str], "Leave out the files that match. Repeatable.", [], "GLOB"),
    "labels": _reading(
        str | None,
        "Where the labels are: folders, top-folders, subfolders, names (the start of each file's "
        "name), tables, or one table in DATA.",
    ),
    "image_column": _reading(str | None, "The column of images in a table."),
    "label_column": _reading(str | None, "The column of labels, or one-hot columns as a,b,c."),
    "multi_label": _reading(
        bool | None, "Whether an image has several labels, where the data does not make that plain."
    ),
    "class_names": _reading(
        str | None, "exact keeps every spelling apart; merged joins all that differ in letter case."
    ),
    "encoding": _reading(str | None, "Of a table or a zip's names, if not Unicode: cp1251, gbk..."),
    "group": _reading(
        str | None,
        "Keep alike images on one side of the split: a manifest's column, a pattern on the path "
        "such as '{group}_*.jpg', or none. By default, near-duplicates among photos.",
    ),
}
"""The fields of `ReadOptions`, each with its type and default on the command line."""

Command = Callable[..., None]


def reads_data(*, without: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Gives a command the options for reading DATA, which it receives as its argument `read`."""
    offered = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind)
        for name, (kind, default) in _READ_OPTIONS.items()
        if name not in without
    ]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**given: Any) -> None:
            from bns.data import ReadOptions

            read = {option.name: given.pop(option.name) for option in offered}
            read["classes"] = names(read["classes"])
            command(**given, read=ReadOptions(**read))

        own = [p for p in inspect.signature(command).parameters.values() if p.name != "read"]
        run.__signature__ = inspect.Signature([*own, *offered])  # type: ignore[attr-defined]
        run.__annotations__ = {p.name: p.annotation for p in (*own, *offered)}
        return run

    return decorate


def share(option: str, text: str) -> float:
    """A bare number is always a fraction: read as a percentage, 0.9 would pass anything."""
    with suppress(ValueError):
        value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        if 0 <= value <= 1:
            return value
    raise BnsError(
        f"{option} takes a fraction from 0 to 1 such as 0.9, or a percentage with its sign such "
        f"as 90%, not {text!r}."
    )


def class_shares(option: str, given: list[str] | None) -> dict[str, float]:
    """From CLASS=X, where the class's name may hold an = itself."""
    shares = {}
    for text in given or ():
        name, _, value = text.rpartition("=")
        if not name or name in shares:
            raise BnsError(
                f"{option} takes CLASS=X, once for a class, as in 'faulty=0.95', not {text!r}."
            )
        shares[name] = share(option, value)
    return shares


def names(listed: str | None) -> tuple[str, ...] | None:
    """A row of CSV, so a name that holds a comma goes in double quotes."""
    return None if listed is None else tuple(next(csv.reader([listed], skipinitialspace=True)))
