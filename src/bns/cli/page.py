"""The `bns report` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import bns
from bns.cli import options as o
from bns.cli.terminal import show


def report(
    folder: Annotated[
        Path,
        Argument(metavar="MODEL|RESULTS", help="A model's folder, or the --out of bns bench."),
    ],
    out: Annotated[Path, Argument(metavar="OUT.html", help="The page to write.")],
    images: Annotated[bool, Option(help="Show a model's worst mistakes as thumbnails.")] = True,
    device: o.Device = None,
) -> None:
    """Write one self-contained page about a model, or about a benchmark's results."""
    from bns.bench.page import stream_folders, write_report

    if stream_folders(folder):
        write_report(folder, out)
    else:
        bns.Model(folder, device=device).report(out, images=images)
    show(f"Wrote {out}.")
