"""Data that allows several readings, or none: each is tried, and shown with its options."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from bns.core.errors import DataError
from bns.data.samples import Parts, Request
from bns.data.wording import count, some

Choice = dict[str, Any]
"""Values for some fields of `ReadOptions`. Those of `exclude` add to the ones given."""
Read = Callable[[Request], tuple[Parts, list[str]]]
_MOST_CHOICES, _MOST_FURTHER = 8, 3


class UnclearError(DataError):
    def __init__(self, reason: str, choices: Sequence[Choice] = ()) -> None:
        super().__init__(reason)
        self.choices = choices


def read_or_offer(read: Read, request: Request) -> tuple[Parts, list[str]]:
    """The one reading, or a refusal with those options that were tried and gave a task."""
    try:
        return read(request)
    except UnclearError as error:
        offers: dict[int, str] = {}
        for chosen, parts in _tried(error.choices, read, request, _MOST_FURTHER):
            key = hash(tuple(sample[:2] for part in parts.values() for sample in part))
            offers.setdefault(key, f"{_flags(chosen, request)} for {summary(parts)}")
        listed = "; or ".join(offers.values())
        raise DataError(f"{error} Give {listed}." if offers else str(error)) from None


def summary(parts: Parts) -> str:
    classes = sorted({sample.label or "" for samples in parts.values() for sample in samples})
    sizes = (count(len(s), "image" if p == "all" else f"{p} image") for p, s in parts.items())
    return f"{', '.join(sizes)} in the class{'es' * (len(classes) > 1)} {some(classes)}"


def _tried(
    choices: Sequence[Choice], read: Read, request: Request, further: int
) -> Iterator[tuple[Request, Parts]]:
    """A choice may leave another question open, whose first answers are then tried too."""
    for choice in choices[:_MOST_CHOICES] if further else ():
        choice = choice | {"exclude": (*request.exclude, *choice.get("exclude", ()))}
        try:
            parts, _ = read(chosen := replace(request, **choice))
            labels = [sample.label for sample in parts.get("train") or parts.get("all", [])]
            if request.known or 1 < len(set(labels)) < max(len(labels), 10):
                yield chosen, parts
        except DataError as error:
            # Taking folders for classes against all signs is only offered as a first step.
            more = [c for c in getattr(error, "choices", ()) if c != {"labels": "top-folders"}]
            yield from islice(_tried(more, read, chosen, further - 1), 2)


def _flags(chosen: Request, given: Request) -> str:
    flags = []
    for name, new in vars(chosen).items():
        old = getattr(given, name)
        values = [v for v in new if v not in old] if isinstance(new, tuple) else {new} - {old}
        flags += [f"--{name.replace('_', '-')} '{value}'" for value in values]
    replaces = given.include and chosen.include != given.include
    return " ".join(flags) + (" in place of your own --include" if replaces else "")
