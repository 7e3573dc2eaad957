"""The photos that a review was given. It shows no others."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

from bns.core.errors import DataError
from bns.data import Dataset
from bns.data.files import File, Tree, existing
from bns.data.prepare import UnreadableError


@dataclass(frozen=True, eq=False)
class Photo:
    file: File
    """With an absolute path, so that the manifest can be read from anywhere."""
    given: str | None = None
    """Its label in DATA. In a multi-label task it may be empty."""
    part: str = "train"
    group: str = ""


def gather(dataset: Dataset, unlabelled: Path | None, stack: ExitStack) -> list[Photo]:
    """Each file once. `stack` keeps an archive of unlabelled photos open."""
    photos = list(_labelled(dataset))
    if unlabelled:
        tree = stack.enter_context(closing(Tree(existing(unlabelled))))
        if not (files := [tree.single] if tree.single else tree.images):
            raise DataError(
                f"There are no images in {unlabelled}. Give a folder or archive of some."
            )
        photos += (Photo(_absolute(file)) for file in files)
    distinct: dict[Path, Photo] = {}
    for photo in photos:
        distinct.setdefault(photo.file.path, photo)
    return list(distinct.values())


def _labelled(dataset: Dataset) -> Iterator[Photo]:
    for part, listing in dataset.parts.items():
        for sample in listing.samples:
            if isinstance(source := sample.fetch(), File):
                its_part = "train" if part == "all" else part
                yield Photo(_absolute(source), str(sample.label), its_part, sample.group or "")
            elif not isinstance(source, UnreadableError):
                raise DataError(
                    f"{sample.name} lies inside a data file, and a review's manifest names image "
                    "files. Write the images out as files, or use `bns audit`."
                )


def _absolute(file: File) -> File:
    return replace(file, path=Path(os.path.abspath(file.path)))  # noqa: PTH100 (keeps links' names)
