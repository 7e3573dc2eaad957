"""The commands that look into images and their labels: `audit`, `suggest`, `explain`, `embed`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import bns
from bns.cli import options as o
from bns.cli.answering import tell_unreadable
from bns.cli.progress import watching
from bns.cli.terminal import show, show_json, tell
from bns.core.text import to_csv


@o.reads_data()
def audit(
    model: o.ModelPath,
    data: o.DataPath,
    task: o.TaskName = None,
    device: o.Device = None,
    as_json: o.Json = False,
    *,
    read: "bns.ReadOptions",
) -> None:
    """List labelled images, the most doubtful label first, as CSV for `bns update`."""
    from bns.results import Doubt

    with watching() as listener:
        rows = bns.Model(model, device=device, listener=listener).audit(data, task, read=read)
    _print_rows(Doubt, rows, as_json)
    tell(
        f"The task would answer {sum(row.label != row.suggested for row in rows):,} of "
        f"{len(rows):,} otherwise. Correct the column label, and give the file to `bns update`."
    )


def suggest(
    model: o.ModelPath,
    images: o.Images,
    count: Annotated[int, Option(metavar="N", help="How many images to pick.")] = 20,
    task: o.TaskName = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Pick unsure and varied images to label next, as CSV: path, label, probability."""
    from bns.results import Suggestion

    with watching() as listener:
        rows = bns.Model(model, device=device, listener=listener).suggest(images, task, count=count)
    _print_rows(Suggestion, rows, as_json)


def explain(
    model: o.ModelPath,
    images: o.Images,
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the pictures.")],
    label: Annotated[
        str | None, Option(metavar="CLASS", help="Explain this class, and not the answer.")
    ] = None,
    task: o.TaskName = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Draw a heat map of the evidence over each image."""
    with watching() as listener:
        opened = bns.Model(model, device=device, listener=listener)
        rows = opened.explain(images, task, label=label, out=out)
    if as_json:
        show_json({"images": [{k: v for k, v in vars(r).items() if k != "heat"} for r in rows]})
    else:
        show(*(f"{r.file}: {r.label!r} ({r.probability:.1%}) in {r.path}" for r in rows if r.file))
    if tell_unreadable([r.path for r in rows], [r.error for r in rows], "It has no picture."):
        raise typer.Exit(1)


def embed(
    model: o.ModelPath,
    images: o.Images,
    out: Annotated[Path, Option(metavar="FILE", help="The Parquet file to write.")],
    task: o.TaskName = None,
    ray: o.Ray = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Write each image's features, as Parquet: path, embedding."""
    rows, failed = 0, False
    with watching() as listener:
        opened = bns.Model(model, device=device, listener=listener)
        for found in opened.embed_batches(images, task, out=out, ray=ray):
            rows += len(found.paths)
            failed |= tell_unreadable(found.paths, found.errors, "Its row has no embedding.")
    width = found.vectors.shape[1]
    if as_json:
        facts = {"task": found.task, "version": found.version, "path": str(out)}
        show_json(facts | {"images": rows, "features": width})
    else:
        show(f"Wrote {width:,} features for each image to {out}, {rows:,} in all.")
    if failed:
        raise typer.Exit(1)


def _print_rows(kind: type, rows: Sequence[object], as_json: bool) -> None:
    if as_json:
        show_json({"images": rows})
    else:
        print(to_csv(kind, rows), end="")
