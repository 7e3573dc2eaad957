"""The figures of Qin et al. (2021), in percent. Their `independent` is their ACC less Trans."""

import csv
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import msgspec


@dataclass(frozen=True, kw_only=True)
class Published:
    acc: float
    acc_sd: float | None = None
    bwt: float | None = None
    bwt_sd: float | None = None
    trans: float | None = None
    trans_sd: float | None = None
    f_acc: float | None = None
    minutes: float | None = None
    """On an RTX 2080 Ti."""


def published(stream: str, method: str) -> Published | None:
    """Each of our forms of BNS stands beside the paper's one."""
    return _table().get((stream, method.replace("-paper", "").replace("-literal", "")))


@cache
def _table() -> dict[tuple[str, str], Published]:
    lines = files("bns.bench").joinpath("published.csv").read_text("utf-8").splitlines()
    return {
        (row["stream"], row["method"]): msgspec.convert(
            {name: value for name, value in row.items() if value}, Published, strict=False
        )
        for row in csv.DictReader(lines)
    }
