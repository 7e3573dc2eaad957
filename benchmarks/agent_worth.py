"""The lead of `bns` over its rivals on the short CTrL streams, from the runs of `bns bench`.

    python benchmarks/agent_worth.py results

Each pair of runs has one stream and one seed. Times are in multiples of `independent`'s.
"""

import argparse
from pathlib import Path
from statistics import mean

from bns.bench.methods import REFERENCE
from bns.bench.run_log import RunLog
from bns.bench.streams.ctrl import SHORT
from bns.bench.summary import interval


def with_interval(leads: list[float], digits: int = 2) -> str:
    lead, bounds = mean(leads), interval(leads)
    return f"{lead:+.{digits}f}" + (f" ± {bounds[1] - lead:.{digits}f}" if bounds else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    root = parser.parse_args().results
    runs = {
        (run.method, name, run.seed): run
        for name in SHORT
        for run in RunLog(root / f"ctrl-{name}").scored()
    }
    print("| Method | Pairs | Lead of `bns` | On the last task of `ctrl-in` | CPU time | Size |")
    for method in dict.fromkeys(key[0] for key in runs):
        keys = [key[1:] for key in runs if key[0] == method and ("bns", *key[1:]) in runs]
        own, ours, alone = ([runs[m, *key] for key in keys] for m in (method, "bns", REFERENCE))
        pairs = [(a.accuracy[-1], b.accuracy[-1]) for a, b in zip(ours, own, strict=True)]
        last = [a[-1] - b[-1] for (a, b), key in zip(pairs, keys, strict=True) if key[0] == "in"]
        seconds, whole = (sum(sum(run.cpu_seconds) for run in some) for some in (own, alone))
        size, full = (sum(run.stored_parameters for run in some) for some in (own, alone))
        print(
            f"| `{method}` | {len(keys)} | {with_interval([mean(a) - mean(b) for a, b in pairs])} "
            f"| {with_interval(last) if last else ''} | {seconds / whole:.2f} | {size / full:.0%} |"
        )


if __name__ == "__main__":
    main()
