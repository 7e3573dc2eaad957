"""Data that allows several readings, or none: each is tried, and shown with its options."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from bns.core.errors import DataError
from bns.core.label_sets import counts
from bns.data.samples import Parts, Request
from bns.data.wording import count, some

Choice = dict[str, Any]
"""Values for some fields of `ReadOptions`. Those of `exclude` add to the ones given."""
_MOST_CHOICES, _MOST_FURTHER = 8, 3


class Found(NamedTuple):
    parts: Parts
    notes: list[str]
    multi_label: bool


Read = Callable[[Request], Found]


class UnclearError(DataError):
    def __init__(self, reason: str, choices: Sequence[Choice] = ()) -> None:
        super().__init__(reason)
        self.choices = choices


def read_or_offer(read: Read, request: Request) -> Found:
    """The one reading, or a refusal with those options that were tried and gave a task."""
    try:
        return read(request)
    except UnclearError as error:
        offers: dict[int, str] = {}
        for chosen, (parts, _, multi_label) in _tried(error.choices, read, request, _MOST_FURTHER):
            key = hash((multi_label, *(sample[:2] for part in parts.values() for sample in part)))
            offers.setdefault(key, f"{_flags(chosen, request)} for {summary(parts, multi_label)}")
        listed = "; or ".join(offers.values())
        raise DataError(f"{error} Give {listed}." if offers else str(error)) from None


def summary(parts: Parts, multi_label: bool) -> str:
    labels = (sample.label or "" for samples in parts.values() for sample in samples)
    classes = sorted(counts(labels, multi_label))
    sizes = (count(len(s), "image" if p == "all" else f"{p} image") for p, s in parts.items())
    if multi_label:
        return f"{', '.join(sizes)} with any of the labels {some(classes)}"
    return f"{', '.join(sizes)} in the class{'es' * (len(classes) > 1)} {some(classes)}"


def _tried(
    choices: Sequence[Choice], read: Read, request: Request, further: int
) -> Iterator[tuple[Request, Found]]:
    """A choice may leave another question open, whose first answers are then tried too."""
    for choice in choices[:_MOST_CHOICES] if further else ():
        choice = choice | {"exclude": (*request.exclude, *choice.get("exclude", ()))}
        try:
            found = read(chosen := replace(request, **choice))
            parts = found.parts
            labels = [sample.label for sample in parts.get("train") or parts.get("all", [])]
            if request.known or found.multi_label or 1 < len(set(labels)) < max(len(labels), 10):
                yield chosen, found
        except DataError as error:
            # Taking folders for classes against all signs is only offered as a first step.
            more = [c for c in getattr(error, "choices", ()) if c != {"labels": "top-folders"}]
            yield from islice(_tried(more, read, chosen, further - 1), 2)


def _flag(name: str, value: object) -> str:
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no-{name}"
    return f"--{name} '{value}'"


def _flags(chosen: Request, given: Request) -> str:
    flags = []
    for name, new in vars(chosen).items():
        old = getattr(given, name)
        values = [v for v in new if v not in old] if isinstance(new, tuple) else {new} - {old}
        flags += [_flag(name.replace("_", "-"), value) for value in values]
    replaces = given.include and chosen.include != given.include
    return " ".join(flags) + (" in place of your own --include" if replaces else "")
