"""The commands that change how a task answers, without new images: `threshold` and `rename`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import bns
from bns.cli import options as o
from bns.cli.progress import watching
from bns.cli.terminal import show, show_json, show_table

if TYPE_CHECKING:
    from bns.results import OperatingPoint


@o.reads_data()
def threshold(
    model: o.ModelPath,
    data: Annotated[
        Path | None,
        Argument(metavar="[DATA]", help="Labelled images to use in place of the task's own."),
    ] = None,
    recall: Annotated[
        list[str] | None,
        Option(metavar="CLASS=X", help="The share of this class's images to find: 0.95 or 95%."),
    ] = None,
    clear: Annotated[bool, Option("--clear", help="Drop the recalls that were asked for.")] = False,
    task: o.TaskName = None,
    device: o.Device = None,
    as_json: o.Json = False,
    *,
    read: "bns.ReadOptions",
) -> None:
    """Store, as a new version, the threshold at which a class reaches a recall."""
    recalls = o.class_shares("--recall", recall)
    if bool(recalls) == clear:
        raise bns.BnsError("Give either --recall CLASS=X, as in 'faulty=0.95', or --clear.")
    with watching() as listener:
        opened = bns.Model(model, device=device, listener=listener)
        result = opened.threshold(data, task, recall=recalls, read=read)
    if as_json:  # Nearly always there is one point, so its fields stand at the top too.
        return show_json((vars(result.points[0]) if result.points else {}) | vars(result))
    for point in result.points:
        _show_point(point)
    show(f"{result.task!r} is now at version {result.version}. `bns rollback` undoes this.")


def _show_point(point: "OperatingPoint") -> None:
    def measured(share: float, images: int, interval: tuple[float, float]) -> str:
        return f"{share:.1%} of {images:,} (95% interval {interval[0]:.1%} to {interval[1]:.1%})"

    recall = measured(point.recall, point.images, point.recall_interval)
    alarms = measured(point.false_alarms, point.other_images, point.false_alarms_interval)
    show(
        f"{point.name!r} is now chosen from a probability of {point.threshold:.3g}.",
        f"  Recall, among its unseen images: {recall}.",
        f"  False alarms, among the others: {alarms}.",
    )
    show_table(
        ("threshold", "recall", "false alarms", "", ""),
        (
            (
                f"{one.threshold:.3g}",
                f"{one.recall:.1%}",
                f"{one.false_alarms:.1%}",
                "#" * round(30 * one.false_alarms),
                "stored" * (one.threshold == point.threshold),
            )
            for one in point.curve
        ),
    )


def rename(
    model: o.ModelPath,
    task: o.TaskName = None,
    to: Annotated[str | None, Option(metavar="NAME", help="The task's new name.")] = None,
    classes: Annotated[
        list[str] | None,
        Option("--class", metavar="OLD=NEW", help="A class's new name. Repeatable."),
    ] = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Rename a task or its classes. Two classes that are given one name are merged."""
    from bns.data.wording import some

    names: dict[str, str] = {}
    for text in classes or ():
        # Two signs set the names apart where one of them holds a sign itself.
        old, *new = text.split("==" if "==" in text else "=")
        if len(new) != 1 or old in names:
            raise bns.BnsError(
                f"--class takes OLD=NEW, once for each OLD, not {text!r}. "
                "If a name holds an = itself, write OLD==NEW."
            )
        names[old] = new[0]
    with watching() as listener:
        result = bns.Model(model, device=device, listener=listener).rename(
            task, to=to, classes=names
        )
    if as_json:
        return show_json(result)
    if result.task != result.was:
        show(f"{result.was!r} is now called {result.task!r}.")
    if names:
        show(f"Version {result.version} has the classes {some(result.classes, 20)}.")
    if result.merged:
        show(f"Merged into {some(result.merged, 20)}, and trained again on its remembered images.")
