"""How long `bns learn --budget` takes, by the clock of whoever started it, and what it learns.

    python benchmarks/budget.py DATA 5 20 40 [-- options of learn]

Each budget, in seconds, is a first task in a model of its own. DATA needs a `test` part.
"""

import json
import subprocess
import sys
import tempfile
import time
from itertools import takewhile


def bns(*words: str) -> subprocess.CompletedProcess:
    command = [sys.executable, "-m", "bns", *words, "--json"]
    return subprocess.run(command, capture_output=True, text=True)


def main() -> None:
    data, *rest = sys.argv[1:]
    budgets = list(takewhile(lambda word: word != "--", rest))
    for budget in budgets:
        with tempfile.TemporaryDirectory() as model:
            start = time.perf_counter()
            learned = bns("learn", model, data, "--budget", budget, *rest[len(budgets) + 1 :])
            taken = f"{budget} s given, {time.perf_counter() - start:.1f} s taken"
            if learned.returncode:
                print(f"{taken}: {learned.stderr.splitlines()[-1]}")
            else:
                print(f"{taken}: {json.loads(bns('evaluate', model, data).stdout)['accuracy']:.2%}")


if __name__ == "__main__":
    main()
