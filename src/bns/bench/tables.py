"""A report as tables, and those as CSV, Markdown and LaTeX. A user's text is never markup."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import msgspec

from bns.bench.schema import Conditions
from bns.bench.summary import Comparison, Published, Report, Result
from bns.core.plan import Action
from bns.core.text import cell, plain
from bns.outputs.files import write_file

_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # After a row's end they would be its options.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def markdown(self) -> str:
        return f"### {as_markdown(self.title)}\n\n{markdown_table(self.header, self.rows)}"

    def latex(self) -> str:
        header, *rows = (" & ".join(map(_as_latex, r)) + r" \\" for r in (self.header, *self.rows))
        return "\n".join(
            [
                rf"\begin{{table}}\caption{{{_as_latex(self.title)}}}",
                rf"\begin{{tabular}}{{{'l' * len(self.header)}}}\hline",
                *(header, r"\hline", *rows),
                r"\hline\end{tabular}\end{table}",
                "",
            ]
        )


def figure(value: float | None, deviation: float | None = None) -> str:
    if value is None:
        return "-"
    return f"{value:z.2f}" if deviation is None else f"{value:z.2f} ± {deviation:.2f}"


def beside_paper(result: Result, metric: str) -> str:
    """A metric's mean and deviation, with the paper's mean in brackets."""
    ours = figure(getattr(result, metric), getattr(result, f"{metric}_sd"))
    theirs = getattr(result.published, metric, None)
    return ours if theirs is None else f"{ours} ({figure(theirs)})"


def span(ends: tuple[int, int]) -> str:
    return " to ".join(map(str, dict.fromkeys(ends)))


def lead(report: Report, method: str, rival: str) -> str:
    """In points of ACC, with the verdict. It is empty unless the two share a seed."""

    def told(one: Comparison) -> str:
        verdict = "within noise" if one.verdict == "undecided" else one.verdict
        return f"{one.difference:+z.2f}" + (f", {verdict}" if one.interval else "")

    pairs = (one for one in report.comparisons if (one.method, one.rival) == (method, rival))
    return next(map(told, pairs), "")


def action_shares(result: Result, actions: Sequence[str]) -> dict[str, str]:
    return {str(action): f"{result.actions.get(action, 0):.0f}" for action in actions}


def protocol(conditions: Conditions) -> list[str]:
    """Where the runs depart from the usual protocol."""
    facts = {
        "each seed has its own order of tasks": conditions.shuffle,
        "the baselines have flips on every task": conditions.always_flip,
        f"tuning runs have {conditions.tuning_epochs} epochs": conditions.tuning_epochs,
    }
    return [fact for fact, holds in facts.items() if holds]


def tables(report: Report) -> list[Table]:
    """Those that have rows."""
    conditions, results, actions = report.conditions, report.results, (*Action, "mask")
    order = "shuffled" if conditions.shuffle else "given"
    made = [
        Table(
            f"{conditions.stream} on {conditions.architecture.network}, {order} order: "
            "accuracy in percent, with the paper's in brackets",
            ("method", "seeds", "ACC", "BWT", "Trans", "F-ACC"),
            [_accuracy_row(result) for result in results],
        ),
        Table(
            "Cost",
            (
                "method",
                "epochs",
                "seconds",
                "CPU seconds",
                "peak MB",
                "parameters",
                "images",
                "stores",
                "ImageNet",
            ),
            [_cost_row(result) for result in results],
        ),
        Table(
            "Settings, tuned or given",
            ("method", "settings"),
            [
                (one.method, ", ".join(f"{name} {value}" for name, value in one.settings.items()))
                for one in results
                if one.settings
            ],
        ),
        Table(
            "Differences in ACC, paired by seed",
            ("method", "rival", "seeds", "difference", "95% interval", "verdict"),
            [
                (
                    *(one.method, one.rival, str(one.seeds), figure(one.difference)),
                    " to ".join(map(figure, one.interval or [None])),
                    one.verdict,
                )
                for one in report.comparisons
            ],
        ),
        Table(
            "Actions, in percent of layers after the first task",
            ("method", *actions),
            [
                (result.method, *action_shares(result, actions).values())
                for result in results
                if result.actions
            ],
        ),
        Table(
            "Hardware: times compare only within a row",
            ("measured on", "methods"),
            [
                (name, ", ".join(one.method for one in results if name in one.hardware))
                for name in dict.fromkeys(name for one in results for name in one.hardware)
            ],
        ),
        Table(
            "The code that ran",
            ("commit or release", "methods"),
            [
                (name, ", ".join(one.method for one in results if name in one.commits))
                for name in dict.fromkeys(name for one in results for name in one.commits)
            ],
        ),
        Table(
            "Notes",
            ("method", "note"),
            [(one.method, note) for one in results for note in one.notes],
        ),
    ]
    return [table for table in made if table.rows]


def markdown(report: Report) -> str:
    return "\n".join(table.markdown() for table in tables(report))


def write_tables(report: Report, out: Path) -> None:
    as_json = msgspec.json.format(msgspec.json.encode(report), indent=1)
    write_file(out / "results.json", as_json + b"\n")
    latex = "\n".join(table.latex() for table in tables(report))
    for suffix, text in ("csv", _csv(report)), ("md", markdown(report)), ("tex", latex):
        write_file(out / f"results.{suffix}", text.encode())


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "".join(f"| {' | '.join(map(as_markdown, line))} |\n" for line in lines)


def filled_table(rows: Sequence[Mapping[str, str]]) -> str:
    """A Markdown table of the columns that have something in them."""
    header = [name for name in rows[0] if any(row[name] for row in rows)]
    return markdown_table(header, [[row[name] for name in header] for row in rows])


def as_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", plain(text))


def _as_latex(text: str) -> str:
    return plain(text).translate(str.maketrans(_LATEX))


def _accuracy_row(result: Result) -> list[str]:
    figures = (beside_paper(result, metric) for metric in ("acc", "bwt", "trans", "f_acc"))
    return [result.method, str(result.seeds), *figures]


def _cost_row(result: Result) -> list[str]:
    return [
        result.method,
        span(result.epochs),
        f"{result.seconds:,.1f}",
        f"{result.cpu_seconds:,.1f}",
        f"{result.peak_memory / 1e6:,.0f}" if result.peak_memory else "-",
        f"{result.stored_parameters:,}",
        f"{result.stored_images:,}",
        result.stores,
        "yes" if result.uses_imagenet else "no",
    ]


def _csv(report: Report) -> str:
    nested = ("epochs", "settings", "hardware", "commits", "notes", "actions", "plans", "published")
    ours = [one.name for one in fields(Result) if one.name not in nested]
    theirs = [one.name for one in fields(Published)]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["stream", *ours, *(f"paper_{name}" for name in theirs)])
    for result in report.results:
        row = [report.conditions.stream, *(getattr(result, name) for name in ours)]
        row = [cell(value) if isinstance(value, str) else value for value in row]
        writer.writerow([*row, *(getattr(result.published, n, None) for n in theirs)])
    return text.getvalue()
