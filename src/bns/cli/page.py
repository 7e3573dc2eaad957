"""The `bns report` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import bns
from bns.cli import options as o
from bns.cli.terminal import show


def report(
    model: o.ModelPath,
    out: Annotated[Path, Argument(metavar="OUT.html", help="The page to write.")],
    images: Annotated[bool, Option(help="Show the worst mistakes as thumbnails.")] = True,
    device: o.Device = None,
) -> None:
    """Write one self-contained page about a model."""
    bns.Model(model, device=device).report(out, images=images)
    show(f"Wrote {out}.")
