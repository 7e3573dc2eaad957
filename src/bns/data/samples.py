"""What every reader gives back: named, labelled pictures that are not yet decoded."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from bns.data.files import File
from bns.data.prepare import Picture, UnreadableError

Part = Literal["train", "val", "test", "all"]

Source = File | bytes | Picture | UnreadableError
"""An image file, its content, a picture in memory, or the reason why there is none."""


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    image_column: str | None = None
    """Of a manifest or Parquet file, where it cannot be told."""
    label_column: str | None = None
    classes: tuple[str, ...] | None = None
    """Keeps only these classes."""
    group: str | None = None
    """What keeps images on one side of the split: a column, or a pattern on the path."""


class Sample(NamedTuple):
    name: str
    label: str | None
    fetch: Callable[[], Source]
    """Called from one thread, and in order, so that readers need no locks."""
    part: Part = "all"
    group: str | None = None
    """Empty if groups were looked for and this image has none."""

    @staticmethod
    def of_file(file: File, label: str | None = None, part: Part = "all") -> "Sample":
        return Sample(str(file), label, lambda: file, part)
