"""Labels in JSON: a list of records, Label Studio's tasks, FiftyOne's file, or a plain mapping."""

import json
import re
from typing import Any

from bns.core.errors import DataError
from bns.data.formats.tables import Table

Record = dict[str, Any]


def json_table(text: str, name: str, in_lines: bool) -> Table:
    try:
        if in_lines and not text.lstrip().startswith("["):
            document = [json.loads(line) for line in re.split("[\r\n]", text) if line.strip()]
        else:
            document = json.loads(text)
        about: Record = document if isinstance(document, dict) else {}
        if {"images", "annotations"} <= about.keys():
            raise DataError(
                f"{name} is in the COCO format, which marks objects in images and is not read. "
                "Write a CSV file with the path and the labels of each image."
            )
        given = _records(about.get("labels") or document)
        records = list(map(_of_task, given))
        _mark_unchosen(given, records)
    except (ValueError, RecursionError, TypeError, AttributeError) as error:
        raise DataError(f"{name} is no JSON list of labels: {error}. Export it again.") from error
    header = list(dict.fromkeys(key for record in records for key in record))
    columns: list[list[Any]] = [[record.get(key) for record in records] for key in header]
    names = (
        {"label": about["classes"]}
        if isinstance(about.get("classes"), list) and header[-1:] == ["label"]
        else {}
    )
    if names:  # Its numbers may be in quotes.
        columns[-1] = [
            int(v) if str(v).isdecimal() and v not in names["label"] else v for v in columns[-1]
        ]
    return Table(name, header, columns.__getitem__, names)


def _records(rows: Any) -> list[Record]:
    """A pair, and an entry of a mapping, is an image and its label."""
    return [
        row if isinstance(row, dict) else _of_pair(*row)
        for row in (rows.items() if isinstance(rows, dict) else rows)
    ]


def _of_pair(key: object, value: object) -> Record:
    return {"key": key, **(value if isinstance(value, dict) else {"label": value})}


def _mark_unchosen(tasks: list[Record], rows: list[Record]) -> None:
    """An annotator who chose nothing has still answered, unlike one who skipped the task."""
    done = [
        row
        for task, row in zip(tasks, rows, strict=True)
        if row is not task
        and any(not one.get("was_cancelled") for one in task["annotations"] or ())
    ]
    questions = dict.fromkeys(key for row in done for key in row if not key.startswith("data."))
    for row in done:
        row |= {key: row.get(key, []) for key in questions}


def _of_task(record: Record) -> Record:
    """A task of Label Studio as one row, with a column for each question that it asks."""
    if not isinstance(record.get("data"), dict) or "annotations" not in record:
        return record
    answers: dict[str, list[Any]] = {}
    for annotation in record["annotations"] or ():
        for result in () if annotation.get("was_cancelled") else annotation.get("result", ()):
            chosen = answers.setdefault(result.get("from_name", "choice"), [])
            chosen += [c for c in result.get("value", {}).get("choices", ()) if c not in chosen]
    # A label that was imported with a task may be the very one that its annotation corrects.
    return {f"data.{key}": value for key, value in record["data"].items()} | answers
