"""`--group`: which images belong together, from a table's column or a pattern on their paths."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from pathlib import Path, PurePath, PurePosixPath

from bns.core.errors import DataError
from bns.data.samples import Parts, Sample
from bns.data.wording import count, some

NO_GROUPS = "none"
"""Says outright that every image stands alone."""
_FORMS = "Give a table's column, or a pattern such as '{group}_*.jpg' or '{group}/*'."
_WILDCARDS = {"?": "[^/]", "{number}": r"(?<!\d)\d+(?!\d)"}


def wants_column(group: str | None) -> bool:
    return bool(group) and group != NO_GROUPS and not re.search(r"[{(*?\[\\/^]", group or "")


def group_name(cell: object) -> str:
    """Empty for an empty cell. Spellings that may be one name count as one, the safer mistake."""
    if cell is None or cell != cell:  # NaN
        return ""
    text = unicodedata.normalize("NFC", str(cell)).strip().casefold()
    # A spreadsheet drops the zeros of 007, and pandas writes 7.0 beside an empty cell.
    return number[1] if (number := re.fullmatch(r"0*(\d+)(\.0+)?", text)) else text


def find_groups(parts: Parts, group: str, root: Path | None, notes: list[str]) -> Parts:
    """Gives each image that can be learned from its group's name, or an empty one."""
    learned = {part: samples for part, samples in parts.items() if part != "test"} or parts
    if all(sample.group is None for samples in learned.values() for sample in samples):
        read = group_reader(group)
        learned = {
            part: [sample._replace(group=read(_path(sample, root))) for sample in samples]
            for part, samples in learned.items()
        }
    if group != NO_GROUPS:
        notes += _describe([s for samples in learned.values() for s in samples], group, root)
    return parts | learned


def _describe(samples: list[Sample], group: str, root: Path | None) -> list[str]:
    sizes = Counter(sample.group for sample in samples if sample.group)
    alone = [_path(sample, root) for sample in samples if not sample.group]
    if not sizes:
        raise DataError(f"--group '{group}' gives no group to any image: {some(alone)}. {_FORMS}")
    example = next(sample for sample in samples if sample.group)
    least, most = min(sizes.values()), max(sizes.values())
    notes = [
        f"Found {count(len(sizes), 'group')} of {f'{least:,} to ' if least < most else ''}"
        f"{count(most, 'image')}: {_path(example, root)} is in {example.group!r}."
    ]
    if most == 1:
        notes.append("No two images share a group. Check that --group leaves out what differs.")
    if alone:
        notes.append(f"Found no group for {count(len(alone), 'image')}: {some(alone)}.")
    return notes


def _path(sample: Sample, root: Path | None) -> str:
    path = PurePath(sample.name)
    path = path.relative_to(root) if root and path.is_relative_to(root) else path
    return unicodedata.normalize("NFC", path.as_posix())


def group_reader(group: str) -> Callable[[str], str]:
    """Gives the group of a path within DATA."""
    if group == NO_GROUPS:
        return lambda path: ""
    pattern = unicodedata.normalize("NFC", group)
    if "{group}" in pattern:
        readings, remedy = _template(pattern), "Spell out more of the name, as with {number} or ?."
    elif "(" in pattern:
        readings, remedy = _expression(pattern), "Anchor the expression with ^, $ or /."
    else:
        raise DataError(
            f"--group '{group}' is no column of a table here, and marks no part of a path with "
            f"{{group}}. {_FORMS}"
        )

    def read(path: str) -> str:
        names = {"/".join(map(group_name, match.groups())).strip("/") for match in readings(path)}
        if len(names := names - {""}) > 1:
            raise DataError(
                f"--group '{group}' is ambiguous: {path} could be in "
                f"{' or '.join(map(repr, sorted(names)[:3]))}. {remedy}"
            )
        return names.pop() if names else ""

    return read


def _template(pattern: str) -> Callable[[str], list[re.Match[str]]]:
    """Reads the end of a path twice, with the longest and with the shortest group."""
    pieces = re.split(r"(\{\w*\}|\*+|\?)", pattern.replace("\\", "/").removeprefix("./"))
    if odd := [p for p in pieces[1::2] if p not in ("{group}", "*", *_WILDCARDS)]:
        raise DataError(
            f"--group '{pattern}' holds {odd[0]}. Beside {{group}}, a pattern has only *, ? and "
            "{number}, each within one name."
        )

    def compiled(group: str, star: str) -> re.Pattern[str]:
        meanings = {"{group}": group, "*": star, **_WILDCARDS}
        body = "".join(meanings.get(piece) or re.escape(piece) for piece in pieces)
        body += "[^/]+" if body.endswith("/") else ""
        return re.compile(f"(?:^|/){body}$", re.IGNORECASE)

    extremes = compiled("([^/]+)", "[^/]*?"), compiled("([^/]+?)", "[^/]*")

    def matches(text: str) -> list[re.Match[str]]:
        return [match for extreme in extremes if (match := extreme.search(text))]

    return lambda path: matches(path.removesuffix(PurePosixPath(path).suffix)) or matches(path)


def _expression(pattern: str) -> Callable[[str], list[re.Match[str]]]:
    """Looks at one name at a time, so that `(.*)_` does not take the class's folder along."""
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise DataError(
            f"--group '{pattern}' is no regular expression: {error}. {_FORMS}"
        ) from None
    return lambda path: [
        match
        for text in ([path] if "/" in pattern else path.split("/"))
        for match in expression.finditer(text)
    ]
