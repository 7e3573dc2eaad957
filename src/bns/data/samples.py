"""What every reader gives back: named, labelled pictures that are not yet decoded."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Literal, NamedTuple

from bns.data.files import File
from bns.data.prepare import Picture, UnreadableError

Part = Literal["train", "val", "test", "all"]

Source = File | bytes | Picture | UnreadableError
"""An image file, its content, a picture in memory, or the reason why there is none."""


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    image_column: str | None = None
    """Of a table, where it cannot be told."""
    label_column: str | None = None
    """One column, or one-hot columns as "a,b,c"."""
    classes: tuple[str, ...] | None = None
    """Keeps only these classes."""
    group: str | None = None
    """What keeps images on one side of the split: a column, or a pattern on the path."""
    labels: str | None = None
    """One of "folders", "top-folders", "subfolders", "names" and "tables", or a table's glob."""
    include: str | Sequence[str] = ()
    """Globs of the only images and data files to read."""
    exclude: str | Sequence[str] = ()
    """Globs of files to leave out."""
    multi_label: bool | None = None
    """Whether an image has any number of labels. None takes them so where the data is plain."""
    class_names: str | None = None
    """How spellings of a name count: "exact" keeps all apart, and "merged" joins all."""
    encoding: str | None = None
    """Of tables, and of the names in a zip, that are not in Unicode."""


@dataclass(frozen=True, kw_only=True)
class Request(ReadOptions):
    """The user's options, and the stored classes of the task that the data is for."""

    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    known: frozenset[str] = frozenset()

    @staticmethod
    def of(options: ReadOptions, known: Iterable[str]) -> "Request":
        given = {field.name: getattr(options, field.name) for field in fields(ReadOptions)}
        for name in "include", "exclude":
            given[name] = (
                (given[name],) if isinstance(given[name], str) else (*(given[name] or ()),)
            )
        return Request(**given, known=frozenset(known))


class Sample(NamedTuple):
    name: str
    label: str | None
    """A reader gives an image with several labels once for each, and `open_dataset` joins them."""
    fetch: Callable[[], Source]
    """Called from one thread, and in order, so that readers need no locks."""
    part: Part = "all"
    group: str | None = None
    """Empty if groups were looked for and this image has none."""

    @staticmethod
    def of_file(file: File, label: str | None = None, part: Part = "all") -> "Sample":
        return Sample(str(file), label, lambda: file, part)


Parts = dict[Part, list[Sample]]


class Reading(NamedTuple):
    """One way to take the data."""

    samples: list[Sample]
    source: str
    """Where the labels are, in words."""
    notes: Sequence[str] = ()
