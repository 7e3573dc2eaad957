"""The `export` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import bns
from bns.cli import options as o
from bns.cli.progress import watching
from bns.cli.terminal import show, show_json, show_table

if TYPE_CHECKING:
    from bns.results import Exported


def export(
    model: o.ModelPath,
    out: Annotated[Path, Argument(metavar="OUT", help="A .onnx file, or a new model folder.")],
    task: Annotated[str | None, Option(help="A task's name, or all for every task.")] = None,
    int8: Annotated[
        bool, Option("--int8", help="Write 8-bit weights, and check them against predict.")
    ] = False,
    familiarity: Annotated[
        bool, Option("--familiarity", help="Add the score behind predict --unknown.")
    ] = False,
    force: Annotated[
        bool, Option("--force", help="Write an 8-bit file even if it loses accuracy.")
    ] = False,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Write one task or all for prediction elsewhere, without their images."""
    with watching() as listener:
        opened = bns.Model(model, device=device, listener=listener)
        result = opened.export(out, task, int8=int8, familiarity=familiarity, force=force)
    (show_json if as_json else _exported)(result)


def _exported(result: "Exported") -> None:
    from bns.data.wording import count, some

    what, whose = f"version {result.version} of {result.task!r}", "this task's"
    if result.version is None:
        what, whose = count(len(result.tasks), "task"), "these tasks'"
    others = f", and that of {', '.join(result.ancestors)}" if result.ancestors else " alone"
    show(
        f"Wrote {what} to {result.path}.",
        f"It holds no images. Its weights carry {whose} learning{others}.",
    )
    if result.familiarity:
        show(
            "For familiarity it holds a summary of each task's features: their mean and main "
            "directions, but those of no single image."
        )
    deciding = [repr(one.name) for one in result.tasks if one.multi_label or one.thresholds]
    if deciding and result.path.lower().endswith(".onnx"):
        show(f"For {some(deciding)}, take the output 'chosen', and not the likeliest class.")
    if result.licence:
        show(f"Licence of its pretrained weights: {result.licence}")
    if result.checks:
        images = count(sum(one.images for one in result.checks), "remembered image")
        show(f"In 8 bits it gives predict's answer for {result.agreement:.1%} of {images}.")
        show_table(
            ("task", "images", "same answer", "right before", "right in 8 bits"),
            (
                (c.task, c.images, *(f"{x:.1%}" for x in (c.agreement, c.before, c.after)))
                for c in result.checks
            ),
        )
