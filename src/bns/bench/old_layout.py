"""Reads the folders that bns 0.1.0 wrote, which have a JSON file for each run."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from bns.bench.schema import Conditions, Record, Run, Split, decoding, split_digest

OLD_CONDITIONS = "conditions.json"
_NAMES = re.compile(r"seed-\d+/.+|tuning/.+-\d+\.json")


def old_files(folder: Path) -> list[Path]:
    """The conditions, then the splits, then the runs."""
    files = [f for f in folder.glob("*/*.json") if _NAMES.fullmatch(f"{f.parent.name}/{f.name}")]
    splits = sorted(file for file in files if file.name == "splits.json")
    marks = [*folder.glob(OLD_CONDITIONS), *splits]
    return [*marks, *sorted({*files} - {*splits})] if marks else []


def old_records(folder: Path) -> Iterator[Record]:
    splits: dict[int, list[Split]] = defaultdict(list)
    for file in old_files(folder):
        with decoding(file):
            if file.parent == folder:
                yield _read(file, Conditions)
            elif file.name == "splits.json":
                seed = int(file.parent.name.removeprefix("seed-"))
                for position, values in enumerate(_read(file, list[dict])):
                    place = {"seed": seed, "position": position}
                    splits[seed].append(msgspec.convert(values | place, Split))
                yield from splits[seed]
            else:
                run = _read(file, Run)
                if file.parent.name == "tuning":
                    run.tuning = int(file.stem.rpartition("-")[2])
                if (tasks := len(run.accuracy)) <= len(splits[run.seed]):
                    run.split = split_digest(splits[run.seed][:tasks])
                yield run


def _read(file: Path, kind: Any) -> Any:
    return msgspec.json.decode(file.read_bytes(), type=kind)
