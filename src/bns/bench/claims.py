"""The part of the results page that checks the paper's claims: Table 4, and Figures 2 and 3."""

from collections.abc import Iterator, Mapping

from bns.bench.summary import Report, Result
from bns.bench.tables import action_shares, filled_table, lead
from bns.search.paper import ACTIONS

_METHOD = "bns-paper"
_CLAIMS = {
    "BNS beats HAT": "hat",
    "the similarity state helps": "bns-paper-none",
    "three measures beat the cosine": "bns-paper-cosine",
}
"""Each with the rival that `bns-paper` must beat."""
_DRAWN = "mnist-5"
"""The stream of Figure 3."""

_ABOUT_CLAIMS = """\
Each cell is the lead of `bns-paper` in points: over `hat`, over itself without the similarity
state, and over itself with only the cosine in that state. The last two are the paper's Table 4.
A lead is a win or a loss only if its 95% interval over seeds excludes zero. A single seed gives no
verdict.
"""
_ABOUT_ACTIONS = """\
As in the paper's Figure 2, this is the percent of layers for which `bns-paper` took each action,
after the first task. A mask goes with one of the other four.
"""
_ABOUT_STRUCTURE = f"""\
As in its Figure 3, this is the plan of each task of `{_DRAWN}`, on the first seed.
"""


def claims_section(reports: Mapping[str, Report]) -> Iterator[str]:
    ours = {s: one for s in reports for one in reports[s].results if one.method == _METHOD}
    if not ours:
        return
    yield "## The paper's claims\n"
    leads = [
        {"stream": s, **{claim: lead(reports[s], _METHOD, r) for claim, r in _CLAIMS.items()}}
        for s in ours
    ]
    if leads := [row for row in leads if any(row[claim] for claim in _CLAIMS)]:
        yield from (_ABOUT_CLAIMS, filled_table(leads))
    shares = [{"stream": s, **action_shares(ours[s], (*ACTIONS, "mask"))} for s in ours]
    yield from (_ABOUT_ACTIONS, filled_table(shares))
    if _DRAWN in ours:
        yield from (_ABOUT_STRUCTURE, filled_table(_structure(ours[_DRAWN])))


def _structure(result: Result) -> list[dict[str, str]]:
    return [
        {"task": str(task), **{f"layer {depth}": one for depth, one in enumerate(plan, 1)}}
        for task, plan in enumerate(result.plans, 1)
    ]
