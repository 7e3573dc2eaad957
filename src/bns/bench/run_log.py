"""A benchmark's JSON Lines file: reading it, adding to it, and dropping runs from it."""

import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, fields
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import msgspec
from portalocker import AlreadyLocked, Lock

from bns.bench.old_layout import OLD_CONDITIONS, old_files, old_records
from bns.bench.schema import Conditions, Record, Run, Split, decoding, split_digest
from bns.core.disk import sync_directory
from bns.core.errors import BnsError
from bns.outputs.files import write_file

RUNS = "runs.jsonl"
_KINDS: dict[str, Any] = {"conditions": Conditions, "split": Split, "run": Run}


class RunLog:
    """What a folder has recorded. A later line for the same run replaces an earlier one.

    Reading changes nothing. Whoever changes the log holds `locked(folder)`, from before reading.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder / RUNS
        self.conditions: Conditions | None = None
        self.runs: dict[tuple[str, int, int | None], Run] = {}
        """By method, seed and tuning number."""
        self._splits: dict[tuple[int, int], Split] = {}
        try:
            records = [*old_records(folder), *(record for _, record in _lines(self.path))]
        except OSError as error:
            raise BnsError(f"Cannot read {error.filename}: {error.strerror}. Check it.") from error
        for record in records:
            self._index(record)

    def scored(self) -> list[Run]:
        """The runs that were scored on test images, which tuning runs are not, by seed."""
        runs = (run for run in self.runs.values() if run.tuning is None)
        return sorted(runs, key=lambda run: (run.seed, run.method))

    def splits(self, seed: int) -> list[Split]:
        """The seed's splits in order, as far as they have been made."""
        positions = takewhile(self._splits.__contains__, ((seed, at) for at in count()))
        return [self._splits[position] for position in positions]

    def add(self, *records: Record) -> None:
        for record in records:
            self._index(record)
        append_lines(self.path, map(_encode, records))

    def start(self, conditions: Conditions) -> None:
        """Prepares the log for runs under these conditions, which must be those that it has."""
        if self.conditions is None:
            self.add(conditions)
        elif changed := _differences(self.conditions, conditions):
            raise BnsError(
                f"The runs in {self.folder} differ from this one in: {changed}. "
                "Repeat the options and the data that they had, or give another --out."
            )
        self._migrate()

    def drop(self, methods: Collection[str]) -> int:
        """Deletes the methods' runs, with their tuning and checkpoints. Counts the finished."""
        self._migrate()
        # The checkpoints go first, since one that outlived its run would bring it back.
        for folder, method in self.checkpoints().items():
            if method in methods:
                shutil.rmtree(folder)
                remove_if_empty(folder.parent)
        lines = _lines(self.path)
        kept = (line for line, one in lines if not (isinstance(one, Run) and one.method in methods))
        _write_lines(self.path, kept)
        dropped = [self.runs.pop(key) for key in list(self.runs) if key[0] in methods]
        return sum(run.tuning is None for run in dropped)

    def checkpoints(self) -> dict[Path, str]:
        """The folder of each unfinished run, with its method."""
        tuning = {one: one.stem.rpartition("-")[0] for one in self.folder.glob("tuning/*.work")}
        return tuning | {one: one.stem for one in self.folder.glob("seed-*/*.work")}

    def require_recorded_split(self, seed: int) -> None:
        """Refuses runs that had another split than the seed's, since figures are paired by seed."""
        runs = [run for run in self.scored() if run.seed == seed and run.split]
        digest = split_digest(self.splits(seed))
        if others := [run.method for run in runs if run.split != digest]:
            raise BnsError(
                f"On seed {seed} in {self.folder}, {', '.join(others)} had another split than the "
                "one recorded there, so the runs do not compare. Remove them with --drop, or give "
                "another --out."
            )

    def _index(self, record: Record) -> None:
        if isinstance(record, Run):
            self.runs[record.method, record.seed, record.tuning] = record
        elif isinstance(record, Split):
            self._splits[record.seed, record.position] = record
        elif changed := _differences(self.conditions or record, record):
            raise BnsError(
                f"{self.path} joins benchmarks that differ in: {changed}. "
                "Give each a folder of its own."
            )
        else:
            self.conditions = record

    def _migrate(self) -> None:
        """Moves the old files into the log. An interruption at any point loses nothing."""
        if files := old_files(self.folder):
            old = map(_encode, old_records(self.folder))
            lines = dict.fromkeys([*old, *(line for line, _ in _lines(self.path))])
            _write_lines(self.path, lines)
            for file in reversed(files):  # A run goes before the files that it is read with.
                file.unlink()
                remove_if_empty(file.parent)


def holds_benchmark(folder: Path) -> bool:
    return any(file for name in (RUNS, OLD_CONDITIONS) for file in folder.glob(name))


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with Lock(folder / ".lock", "ab", timeout=0):
            yield
    except AlreadyLocked:
        raise BnsError(f"Another benchmark is running in {folder}. Give another --out.") from None
    except OSError as error:
        raise BnsError(
            f"Cannot write to {folder}: {error}. Make room there, or give another --out."
        ) from error


def append_lines(path: Path, lines: Iterable[bytes]) -> None:
    """Replaces the file by a longer one, so that no reader and no kill ever meets half a line."""
    _write_lines(path, [*_read_lines(path), *lines])


def remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _differences(then: Conditions, now: Conditions) -> str:
    names = (one.name for one in fields(Conditions))
    return ", ".join(name for name in names if getattr(then, name) != getattr(now, name))


def _encode(record: Record) -> bytes:
    kind = type(record).__name__.lower()
    return msgspec.json.encode({"kind": kind, **asdict(record)})


def _read_lines(path: Path) -> list[bytes]:
    """Without the byte order mark that an editor may have added."""
    return path.read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines() if path.exists() else []


def _write_lines(path: Path, lines: Iterable[bytes]) -> None:
    write_file(path, b"".join(line + b"\n" for line in lines))
    sync_directory(path.parent)  # Before the caller deletes what the lines replace.


def _lines(path: Path) -> Iterator[tuple[bytes, Record]]:
    for number, line in enumerate(_read_lines(path), 1):
        if line.strip():
            with decoding(f"Line {number} of {path}"):
                values = msgspec.json.decode(line, type=dict)
                if (kind := _KINDS.get(str(values.get("kind")))) is None:
                    raise msgspec.DecodeError(f"its kind is none of {', '.join(_KINDS)}")
                record = msgspec.convert(values, kind)
            yield line, record
