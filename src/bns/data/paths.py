"""Finds the files that a table's rows name. A row resolves as the others do, or is missing."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from bns.core.text import from_plain
from bns.data.files import File, Tree
from bns.data.parts import part_mentioned, part_of_folder
from bns.data.prepare import UnreadableError
from bns.data.samples import Part
from bns.data.unclear import UnclearError
from bns.data.wording import glob_of, some

Steps = tuple[str, ...]
_FOREIGN = re.compile(r"[/~]|\.\./|[a-zA-Z][a-zA-Z0-9]*:/")
"""Starts a path from another machine, or a URL."""
_UPLOADED = re.compile(r"^[0-9a-f]{8}-")
"""Label Studio puts this before the name of an uploaded file."""


class _Fit(NamedTuple):
    file: File
    start: Steps
    """The folder from which the written path leads to it."""


def locate(
    cells: Sequence[str],
    table: File,
    tree: Tree,
    hints: Callable[[int], tuple[str | None, Part | None]] = lambda row: (None, None),
    usable: Callable[[File], bool] = lambda file: True,
) -> list[File | UnreadableError | None]:
    """Each row's file, or why it has none, or None if it only fits files that are not `usable`.

    `hints` gives a row's label and part, which choose among files of one name.
    """
    here, exact = tree.folders(table), [_at(table.path.parent, cell, tree) for cell in cells]
    # `predict` writes its paths from the working directory.
    if not any(exact) and any(_at(Path(), cell, tree) for cell in cells[:100]):
        exact = [_at(Path(), cell, tree) for cell in cells]
    if all(exact):
        return list(exact)

    @cache
    def fits(cell: str, part: Part | None, folder: Steps = ()) -> list[_Fit] | None:
        found = _fits(cell, table, tree, folder)
        wanted = [fit for fit in found if usable(fit.file)]
        return _nearest(wanted, part, table, here) if wanted or not found else None

    def fits_of(row: int) -> list[_Fit] | None:
        if file := exact[row]:
            return [_Fit(file, here)]
        # Trying the label's folder first keeps this linear where every class has a 1.jpg.
        label, part = hints(row)
        own = _steps(label or "")
        return (fits(cells[row], part, own) if own in folders else None) or fits(cells[row], part)

    folders = {_steps(path[-1]) for path in set(map(tree.folders, tree.images)) if path}
    rows = list(map(fits_of, range(len(cells))))
    if len(unclear := [row for row in rows if row and len(row) > 1]) > len(rows) / 2:
        raise UnclearError(
            f"The names in {table} are ambiguous: one fits {some([f.file for f in unclear[0]])}. "
            "Write each path from the table's folder.",
            [{"include": (glob_of(fit.start),)} for fit in unclear[0] if fit.start],
        )
    starts = Counter(row[0].start for row in rows if row and len(row) == 1)
    if starts[here] > len(rows) / 2 and any(exact):
        common = {here}
    else:  # Images may lie in several folders, but a lone stray among many is a namesake.
        common = {start for start, n in starts.items() if n > 1 or len(rows) < 10 * len(starts)}

    def settle(found: list[_Fit], exact: File | None) -> File | UnreadableError:
        if len(files := [fit.file for fit in found if fit.start in common or exact]) == 1:
            return files[0]
        if files:
            return UnreadableError(f"it could be {some(files)}; write more of its path")
        return UnreadableError(f"there is no such file where {table.path.name} has its images")

    return [None if row is None else settle(row, f) for row, f in zip(rows, exact, strict=True)]


def names_a_file(cell: str, table: File, tree: Tree) -> bool:
    return bool(
        _at(table.path.parent, cell, tree) or _at(Path(), cell, tree) or _fits(cell, table, tree)
    )


def _at(folder: Path, cell: str, tree: Tree) -> File | None:
    found = tree.at(folder / cell.replace("\\", "/"))
    return found or (tree.at(folder / from_plain(cell)) if "\\" in cell else None)


def _fits(cell: str, table: File, tree: Tree, folder: Steps = ()) -> list[_Fit]:
    """The images whose paths end as the cell does, for as many names as any."""
    index, path = tree.once(_index), cell.replace("\\", "/")
    is_foreign = _FOREIGN.match(path)
    *above, name = _steps(unquote(path.rpartition("?d=")[2]) if is_foreign else path) or ("",)
    for dropped in range(len(above) + 1):
        kept = above[dropped:]
        for respell in str, _without_zeros, partial(_UPLOADED.sub, ""):
            files = index.get((*folder, *kept, respell(name)), ())
            found = [_Fit(file, tree.folders(file)[: -len(kept) or None]) for file in files]
            if dropped and not is_foreign:  # train/1.jpg is never test/1.jpg.
                found = [fit for fit in found if fit.start in (tree.folders(table), ())]
            if found:
                return found
    return []


def _nearest(found: list[_Fit], part: Part | None, table: File, here: Steps) -> list[_Fit]:
    """Those in a folder of the row's part, of the table's name, and below the table."""
    if part == "train":  # Kaggle has train/1.jpg and test/1.jpg, and lists both as "1".
        found = [fit for fit in found if "test" not in map(part_of_folder, fit.start)]
    if len(found) < 2:
        return found
    title = f" {table.path.stem.casefold().replace('_', ' ')} "

    def nearness(fit: _Fit) -> tuple[bool, ...]:
        is_named = any(f" {name.casefold().replace('_', ' ')} " in title for name in fit.start)
        is_of_part = bool(part) and part in map(part_mentioned, fit.start)
        return is_of_part, is_named, fit.start[: len(here)] == here

    best = max(map(nearness, found))
    return [fit for fit in found if nearness(fit) == best]


def _index(tree: Tree) -> dict[Steps, list[File]]:
    """The images by each ending of their paths, with and without the extension."""
    index = defaultdict(list)
    for file in tree.images:
        *folders, name = _steps(tree.within(file))
        stem = name.rpartition(".")[0]
        for last in {name, stem, _without_zeros(stem)}:
            for start in range(len(folders) + 1):
                index[*folders[start:], last].append(file)
    return index


def _without_zeros(name: str) -> str:
    """A spreadsheet makes 7 of 007, and pandas 7.0. The slash keeps it apart from real names."""
    return f"/{number[1]}" if (number := re.fullmatch(r"0*(\d+)(\.0+)?", name)) else name


def _steps(path: str) -> Steps:
    """A path as Windows and macOS compare it."""
    folded = unicodedata.normalize("NFC", path).casefold()
    return tuple(step for step in folded.split("/") if step not in ("", "."))
