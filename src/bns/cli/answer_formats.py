"""The answers of `predict` as CSV. An option adds columns, and moves none."""

import csv
import sys

from bns.core.text import value_cell
from bns.predictions import Answers, Predictions, RoutedPredictions

Part = Predictions | RoutedPredictions


def parts(answers: Answers) -> list[Part]:
    return list(answers.values()) if isinstance(answers, dict) else [answers]


def print_csv(answers: Answers, ranked: bool, *, header: bool) -> None:
    each = parts(answers)
    columns = ["path", "label", "probability"]
    if not isinstance(answers, Predictions):
        columns += ["task"] if isinstance(answers, dict) else ["task", "alike"]
    for rank in range(1, max(map(_ranks, each)) + 1) if ranked else ():
        columns += [f"label_{rank}", f"probability_{rank}"]
    columns += ["familiarity"] * each[0].selection.unknown
    writer = csv.DictWriter(sys.stdout, columns, extrasaction="ignore", lineterminator="\n")
    if header:
        writer.writeheader()
    writer.writerows(_cells(part, row, ranked) for row in range(len(each[0])) for part in each)
    sys.stdout.flush()  # A pipe's reader gets each batch as it is answered.


def _ranks(part: Part) -> int:
    """By the model and not the images, so that a script can count on the columns."""
    classes = [part.classes] if isinstance(part, Predictions) else list(part.classes.values())
    return min(part.selection.top, max(map(len, classes)))


def _cells(part: Part, row: int, ranked: bool) -> dict[str, str]:
    values = part[row]._asdict()
    if isinstance(part, Predictions):
        values["task"] = part.task
    else:
        values |= {"task": part.tasks[row], "alike": "; ".join(part.alike[row])}
    for rank, guess in enumerate(part.top[row] if ranked else (), 1):
        values |= {f"label_{rank}": guess.label, f"probability_{rank}": guess.probability}
    return {column: value_cell(value) for column, value in values.items()}
