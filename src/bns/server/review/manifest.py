"""The CSV file that holds a review's decisions. It lists all the labelled photos, so it is DATA."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256
from pathlib import Path

from bns.core.errors import DataError
from bns.core.text import cell, plain, to_text
from bns.data.files import reading
from bns.data.formats.tables import column_key, text_rows
from bns.outputs.files import write_file
from bns.server.review.photos import Photo

COLUMNS = ("path", "label", "split", "group", "was", "reviewed")


def default_path(model: Path, task: str) -> Path:
    """Beside the model, where a later review finds it and no reading of DATA does."""
    model, name = model.resolve(), re.sub(r"[^\w.-]+", "_", task)[:40]
    if name != task.lower():  # Two tasks must not meet in one file, on any file system.
        name += "-" + sha256(task.encode()).hexdigest()[:6]
    return model.with_name(f"{model.name}-{name}-labels.csv")


class Manifest:
    """The file is the truth: it is read again if a spreadsheet or another review changes it."""

    def __init__(self, path: Path, photos: Sequence[Photo]) -> None:
        self.path, self.photos = path, photos
        self._by_path = {plain(photo.file).strip(): photo for photo in photos}
        # Made once, since the whole file is written at each key.
        self._undecided = {
            photo: _line(_row(photo, photo.given, ""))
            for photo in photos
            if photo.given is not None
        }
        self._content = b""
        self._decisions: dict[Photo, str] = {}
        self._strays: list[str] = []
        """Decisions on photos that this review was not given, which are kept as they are."""

    def decisions(self) -> Mapping[Photo, str]:
        with reading(self.path, UnicodeDecodeError):
            content = self.path.read_bytes() if self.path.exists() else b""
            if content != self._content:
                self._read(content)
                self._content = content
        return self._decisions

    def save(self, changes: Mapping[Photo, str | None]) -> None:
        """None takes a decision back. It returns once the file would survive a power cut."""
        merged = {**self.decisions(), **changes}
        decisions = {photo: label for photo, label in merged.items() if label is not None}
        decided = {photo: _line(_row(photo, label, "yes")) for photo, label in decisions.items()}
        lines = [_line(COLUMNS), *(self._undecided | decided).values(), *self._strays]
        write_file(self.path, content := "".join(lines).encode())
        self._content, self._decisions = content, decisions

    def _read(self, content: bytes) -> None:
        """As `update` would, whatever separator and encoding a spreadsheet has saved it with."""
        _, rows = text_rows(to_text(content, None, "cp1252")[0], str(self.path))
        if rows and tuple(map(column_key, filter(None, rows[0]))) != COLUMNS:
            raise DataError(
                f"{self.path} lacks the header {','.join(COLUMNS)} of a review's manifest. "
                "Restore that, or name a new file with --manifest."
            )
        decisions, strays = {}, []
        for row in rows[1:]:
            path, label, _, _, was, reviewed, *_ = *row, *[""] * len(COLUMNS)
            if not reviewed and label == was:
                continue
            if photo := self._by_path.get(path):
                decisions[photo] = label
            else:
                strays.append(_line(row))
        self._decisions, self._strays = decisions, strays


def _row(photo: Photo, label: str, reviewed: str) -> Iterable[str]:
    return str(photo.file), label, photo.part, photo.group, photo.given or "", reviewed


def _line(cells: Iterable[str]) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(map(cell, cells))
    return line.getvalue()
