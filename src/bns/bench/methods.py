"""From the names on a command line to learners and their settings."""

import runpy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from bns.baselines import Learner, baselines
from bns.bench.forms import Bns, BnsPaper
from bns.bench.literal import BnsLiteral
from bns.core.errors import BnsError
from bns.options import Ablation

REFERENCE = "independent"
"""Trans and F-ACC are measured against it, so it always runs."""

_RANGES: dict[str, Any] = {
    **dict.fromkeys(("rate", "pace", "temperature"), Annotated[float, Meta(gt=0)]),
    **dict.fromkeys(("ratio", "capacity", "threshold"), Annotated[float, Meta(gt=0, lt=1)]),
    "momentum": Annotated[float, Meta(ge=0, lt=1)],
    "optimiser": Literal["sgd", "adam"],
}
_OTHER_RANGES: dict[type, Any] = {
    int: Annotated[int, Meta(ge=1)],
    float: Annotated[float, Meta(ge=0, le=1e30)],
}


@dataclass(frozen=True)
class MethodSpec:
    """A method as it is run: its name, its class, and the settings that tuning chooses among."""

    name: str
    learner: type[Learner]
    grid: list[dict[str, Any]]


def methods(*, grey: bool) -> dict[str, type[Learner]]:
    def variant(form: type[Learner], **differences: object) -> type[Learner]:
        return type(form.__name__, (form,), differences)

    return baselines(grey=grey) | {
        "bns": Bns,
        "bns-obvious": variant(Bns, ablation=Ablation(plans="fixed")),
        "bns-random": variant(Bns, ablation=Ablation(plans="random")),
        "bns-blind": variant(Bns, ablation=Ablation(similarity="none", probe=False)),
        "bns-no-heads": variant(Bns, ablation=Ablation(heads=False)),
        "bns-no-refresh": variant(Bns, refreshes=False),
        "bns-paper": BnsPaper,
        "bns-paper-cosine": variant(BnsPaper, ablation=Ablation(similarity="cosine")),
        "bns-paper-none": variant(BnsPaper, ablation=Ablation(similarity="none")),
        "bns-literal": BnsLiteral,
    }


def find(asked: Sequence[str | type[Learner]], *, grey: bool) -> dict[str, type[Learner]]:
    """A learner of the user's own is named after its class."""
    return dict(_find(one, methods(grey=grey)) for one in asked)


def configure(chosen: Mapping[str, type[Learner]], fixed: Mapping[str, object]) -> list[MethodSpec]:
    """Each of the `fixed` settings is named as "method.setting"."""
    for key in fixed:
        if key.partition(".")[0] not in chosen:
            raise BnsError(f"--set {key} names no method of this run. Write it as ewc.strength=50.")
    return [MethodSpec(name, kind, _grid(name, kind, fixed)) for name, kind in chosen.items()]


def _find(
    asked: str | type[Learner], known: Mapping[str, type[Learner]]
) -> tuple[str, type[Learner]]:
    found: Any = asked
    if isinstance(asked, str):
        if asked in known:
            return asked, known[asked]
        file, _, name = asked.rpartition(":")
        if not (file.endswith(".py") and Path(file).is_file()):
            raise BnsError(
                f"There is no method {asked!r}. Choose among {', '.join(known)}, "
                "or name a class in a file of your own, as in mine.py:Mine."
            )
        found = runpy.run_path(file).get(name)
    if not (isinstance(found, type) and issubclass(found, Learner)):
        raise BnsError(f"{asked} is no subclass of bns.baselines.Learner. Check its name and base.")
    if (name := found.__name__.lower()) in known:
        raise BnsError(f"The name {name!r} is taken. Give the class {found.__name__} another.")
    return name, found


def _grid(method: str, learner: type[Learner], given: Mapping[str, object]) -> list[dict[str, Any]]:
    examples, fixed = {**learner.optional, **learner.grid[0]}, {}
    for key, value in given.items():
        owner, _, name = key.partition(".")
        if owner != method:
            continue
        if name not in examples:
            raise BnsError(
                f"{method} has no setting {name!r}. It has: {', '.join(examples) or 'none'}."
            )
        kind = type(examples[name])
        allowed = _RANGES.get(name) or _OTHER_RANGES.get(kind, kind)
        try:
            fixed[name] = msgspec.convert(value, allowed, strict=False)
        except msgspec.ValidationError as error:
            raise BnsError(f"--set {key} cannot be {value!r}. {error}.") from error
    grid = [{**settings, **fixed} for settings in learner.grid]
    return [settings for index, settings in enumerate(grid) if settings not in grid[:index]]
