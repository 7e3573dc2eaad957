"""The `bns report` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import bns
from bns.cli import options as o
from bns.cli.progress import watching
from bns.cli.terminal import show


@o.reads_data(without=("group",))
def report(
    folder: Annotated[
        Path,
        Argument(metavar="MODEL|RESULTS", help="A model's folder, or the --out of bns bench."),
    ],
    out: Annotated[Path, Argument(metavar="OUT.html", help="The page to write.")],
    images: Annotated[bool, Option(help="Show a model's worst mistakes as thumbnails.")] = True,
    test: Annotated[
        Path | None,
        Option(metavar="DATA", help="Show one task's answers to these labelled images."),
    ] = None,
    task: Annotated[str | None, Option(help="The task that --test is for.")] = None,
    device: o.Device = None,
    *,
    read: "bns.ReadOptions",
) -> None:
    """Write one self-contained page about a model, or about a benchmark's results."""
    from bns.bench.page import stream_folders, write_report

    if stream_folders(folder):
        write_report(folder, out)
    else:
        with watching() as listener:
            opened = bns.Model(folder, device=device, listener=listener)
            opened.report(out, images=images, test=test, task=task, read=read)
    show(f"Wrote {out}.")
