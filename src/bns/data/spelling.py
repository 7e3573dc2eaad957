"""One class has one name, however its labels are spelled."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import PurePath

from bns.core.errors import DataError
from bns.core.text import plain
from bns.data.samples import Request, Sample
from bns.data.unclear import UnclearError
from bns.data.wording import some

_SHORT_WORDS = ("ok", "no", "ng", "up")
"""Other names of two letters may be symbols, as the genotypes Aa and AA are."""


def one_name_each(samples: list[Sample], request: Request, notes: list[str]) -> list[Sample]:
    if request.class_names not in (None, "exact", "merged"):
        raise DataError("Give --class-names 'exact' or --class-names 'merged'.")
    counts = Counter(sample.label for sample in samples if sample.label)
    # `predict` spells control characters out.
    classes = {plain(name): name for name in request.known} | {n: n for n in request.known}
    stored = _by_key(request.known)
    for key, spellings in _by_key(counts if request.class_names != "exact" else ()).items():
        new = [name for name in spellings if name not in classes]
        if new and len(stored[key]) > 1:
            raise UnclearError(
                f"The label {new[0]!r} fits the task's classes {some(stored[key])}. Write one.",
                [{"class_names": "exact"}],
            )
        if new and not request.class_names and _case_may_matter(spellings, samples):
            raise UnclearError(
                f"The labels {some(spellings)} may be one class or several.",
                [{"class_names": "merged"}, {"class_names": "exact"}],
            )
        # 1 rather than 1.0, and otherwise the commonest.
        best = max(spellings, key=lambda name: (name.isdigit(), counts[name]))
        classes |= dict.fromkeys(new, stored[key][0] if stored[key] else best)
    changed = {label: classes[label] for label in counts if classes.get(label, label) != label}
    if changed:
        notes.append(f"Took {some([f'{old!r} as {new!r}' for old, new in changed.items()])}.")
    return [s._replace(label=changed[s.label]) if s.label in changed else s for s in samples]


def matching(name: str, classes: Collection[str]) -> str:
    """The only class that a name can mean, or else the name."""
    found = [] if name in classes else _by_key(classes)[_key(name)]
    return found[0] if len(found) == 1 else name


def _by_key(names: Iterable[str]) -> dict[str, list[str]]:
    spellings = defaultdict(list)
    for name in sorted(names, reverse=True):  # Lower case first, to win a tie.
        spellings[_key(name)].append(name)
    return spellings


def _key(name: str) -> str:
    if whole := re.fullmatch(r"(-?\d+)(\.0+|,0)", name):
        return whole[1]
    return name if len(name) == 1 else _unspaced(name).casefold()


def _unspaced(name: str) -> str:
    return re.sub(r"(?<!\d) | (?!\d)", "", " ".join(name.split()))


def _case_may_matter(spellings: list[str], samples: Sequence[Sample]) -> bool:
    if len({_unspaced(re.sub(r"[\d.,]", "", name)) for name in spellings}) < 2:
        return False
    letters = "".join(filter(str.isalpha, spellings[0])).lower()
    if len(letters) <= 2 and letters not in _SHORT_WORDS:
        return True
    if any(n not in (n.lower(), n.upper(), n.capitalize(), n.title()) for n in spellings):
        return True
    # Nobody makes the folders Cat and cat side by side by chance.
    beside = defaultdict(set)
    for name, label, *_ in samples:
        if label in spellings and label in (steps := PurePath(name).parts[:-1]):
            beside[steps[: steps.index(label)]].add(_unspaced(label))
    return any(len(folders) > 1 for folders in beside.values())
