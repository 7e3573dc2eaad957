"""The suite's results as one Markdown page, and the plot at its top."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import quote

from bns.bench.claims import claims_section
from bns.bench.methods import REFERENCE
from bns.bench.summary import Report, Result
from bns.bench.tables import as_markdown, beside_paper, figure, filled_table, lead, protocol, span
from bns.outputs.files import write_file
from bns.outputs.report.result_charts import lead_chart

_TOLERANCE = 2.0
"""The points by which a baseline may miss its published ACC."""

_INTRODUCTION = """\
# Results

A stream is a sequence of tasks. Each figure is the mean test accuracy on all of a stream's tasks,
in percent, after the last one has been learned.
"""
_KEY = """\
`bns` is the default mode, and `bns-paper` is `--mode paper`. `hat` is the baseline whose masks BNS
adopts, and `independent` trains a new network for each task. The best rival is the best method that
was run, other than the forms of BNS and `joint`, which sees all tasks at once. A figure with ± is a
mean over seeds with its standard deviation, and one without is from a single seed.

Most streams have fewer epochs than in the paper. [bench.md](bench.md) defines the streams, the
methods and the figures, and lists
[what could flatter them](bench.md#what-could-flatter-the-figures).
`bns bench paper --out results --page docs/results.md` writes this page from [the runs](../results).
"""
_ABOUT_STREAMS = f"""\
## Each stream

ACC is the accuracy above. BWT is the change in a task's accuracy since it was learned, so a
negative one means forgetting. The paper's figures are in brackets. "Short" marks a baseline more
than {_TOLERANCE:.0f} points below its published ACC, or a form of BNS more than one published
standard deviation below. The lead of `bns` is its ACC less the method's, on the seeds that both
have. Times compare only on the same hardware. `bns report results results.html` adds the other
figures, the settings and every paired difference.
"""


def write_page(reports: Mapping[str, Report], page: Path) -> None:
    plot = page.with_name(f"{page.stem}-leads.svg")
    write_file(page, markdown_page(reports, plot.name).encode())
    if reports:
        write_file(plot, lead_chart({name: _leads(one) for name, one in reports.items()}))


def markdown_page(reports: Mapping[str, Report], plot: str) -> str:
    """It has no row or column for what has not been run."""
    if not reports:
        return "# Results\n\nNo run has finished. [bench.md](bench.md) says how to start them.\n"
    overview = [_overview_row(name, report) for name, report in reports.items()]
    parts = [
        _INTRODUCTION,
        filled_table(overview),
        f"![The same figures, as points above a new network for each task]({quote(plot)})\n",
        _KEY,
        *claims_section(reports),
        _ABOUT_STREAMS,
        *(part for name, report in reports.items() for part in _section(name, report)),
    ]
    return "\n".join(parts)


def _is_bns(result: Result) -> bool:
    return result.method.partition("-")[0] == "bns"


def _best_rival(report: Report) -> Result | None:
    rivals = (one for one in report.results if not _is_bns(one) and one.method != "joint")
    return max(rivals, key=lambda one: one.acc, default=None)


def _leads(report: Report) -> dict[str, float]:
    """In points of ACC over the reference, for those of the overview's columns that were run."""
    accuracies = {one.method: one.acc for one in report.results}
    if best := _best_rival(report):
        accuracies["best rival"] = best.acc
    shown = ("bns", "best rival", "bns-paper", "hat") if REFERENCE in accuracies else ()
    return {n: accuracies[n] - accuracies[REFERENCE] for n in shown if n in accuracies}


def _overview_row(stream: str, report: Report) -> dict[str, str]:
    cells = {one.method: figure(one.acc, one.acc_sd) for one in report.results}
    best = _best_rival(report)
    papers = (one.published for one in report.results if one.method in ("bns", "bns-paper"))
    paper = next(papers, None)
    return {
        "stream": stream,
        **{method: cells.get(method, "") for method in ("bns", "bns-paper")},
        "the paper's BNS": figure(paper.acc) if paper else "",
        **{method: cells.get(method, "") for method in ("hat", REFERENCE)},
        "best rival": f"{cells[best.method]}, {best.method}" if best else "",
    }


def _section(stream: str, report: Report) -> list[str]:
    results, conditions = report.results, report.conditions
    rows = [
        {
            "method": one.method,
            "seeds": str(one.seeds),
            "epochs": span(one.epochs),
            "ACC": beside_paper(one, "acc") + ", short" * _is_short(one),
            "BWT": beside_paper(one, "bwt"),
            "lead of bns": lead(report, "bns", one.method),
            "parameters": f"{one.stored_parameters / 1e6:.1f}M",
            "CPU seconds": f"{one.cpu_seconds:,.0f}",
        }
        for one in results
    ]
    machines = {
        name: [one.method for one in results if name in one.hardware]
        for name in dict.fromkeys(name for one in results for name in one.hardware)
    }
    facts = [
        f"Network: {conditions.architecture.network}, at effort {conditions.effort:g}."
        + "".join(f" {fact.capitalize()}." for fact in protocol(conditions)),
        *(
            f"Hardware{f' of {_listed(names)}' if len(machines) > 1 else ''}: {name}."
            for name, names in machines.items()
        ),
        *(
            f"Commits of {group}: {_listed(commits)}."
            for group, ours in (("the forms of BNS", True), ("the other methods", False))
            if (commits := [c for one in results if _is_bns(one) == ours for c in one.commits])
        ),
        *(f"{one.method}: {note}" for one in results for note in one.notes),
    ]
    bullets = "".join(f"- {as_markdown(fact)}\n" for fact in facts)
    return [f"### {as_markdown(stream)}\n", filled_table(rows), bullets]


def _listed(names: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(names))


def _is_short(result: Result) -> bool:
    paper = result.published
    allowed = paper and (paper.acc_sd if _is_bns(result) else _TOLERANCE)
    return bool(paper and allowed and result.acc < paper.acc - allowed)
