"""Other readings of the paper, each with one fixed plan for all tasks, on validation images.

    python benchmarks/paper_readings.py STREAM DATA READING --effort 0.25 --sparsity 0.75

`ours` masks every layer. With `gates-only`, masks protect nothing, and the anchor alone
holds old weights. `unmasked` reuses every layer without a mask. `larger` is `ours` on an AlexNet
whose last feature map is 3x3, which has about as many parameters as the paper's.
The manual's figures have that effort on `cifar100-first10`, and 0.5 on `femnist`.
"""

import argparse
import json
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

from torch import nn
from validation import run

import bns
from bns.bench.streams import load_stream
from bns.core.events import ignore
from bns.core.images import ImageFormat
from bns.core.schedule import Rung
from bns.networks import small
from bns.networks.gate import Protection
from bns.search import paper


def larger_alexnet(image: ImageFormat) -> list[nn.Module]:
    stages = small.alexnet(image)
    stages[0][0], stages[2][0].padding = nn.Identity(), (1, 1)
    stages[3][1] = nn.Linear(256 * 3 * 3, 2048)
    return stages


def follow(reading: str) -> None:
    plans = paper.default_plans
    paper.default_plans = lambda space: plans(replace(space, continues=reading == "unmasked"))[:1]
    paper.schedule = lambda effort: (Rung("training"),)
    if reading == "gates-only":
        mock.patch.multiple(Protection, _start=mock.DEFAULT, _protect=mock.DEFAULT).start()
    if reading == "larger":
        small.SMALL_NETWORKS["alexnet"] = larger_alexnet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stream")
    parser.add_argument("data", type=Path)
    parser.add_argument("reading", choices=["ours", "gates-only", "unmasked", "larger"])
    parser.add_argument("--effort", type=float, default=1.0)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sparsity", type=float, default=paper._SPARSITY)
    asked = parser.parse_args()
    paper._SPARSITY = asked.sparsity
    follow(asked.reading)
    stream = load_stream(asked.stream, asked.data, None, ignore)
    with tempfile.TemporaryDirectory() as folder:
        model = bns.Model(Path(folder) / "model")
        line = run(stream, asked.seed, asked.effort, "paper", model)
    print(json.dumps({"stream": asked.stream, "reading": asked.reading, **line}))


if __name__ == "__main__":
    main()
