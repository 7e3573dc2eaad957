"""bns on a stream of `bns bench`, scored without its test images.

    python benchmarks/validation.py STREAM DATA --effort 0.5 --seeds 0 1 2 3 4

A fifth of each task's training images is set aside for validation, and each of five seeds sets
aside another fifth. Use it to judge a change to the search: run it on both commits, and pair the
lines by seed. `--trials FILE` also logs each trial's state, plan and outcome, as JSON Lines.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import msgspec
import numpy as np

import bns
from bns.bench.streams import Stream, load_stream
from bns.core.events import ignore
from bns.options import Ablation


def run(stream: Stream, seed: int, effort: float, mode: str, model: bns.Model) -> dict:
    architecture, validation, start = stream.architecture, {}, time.process_time()
    for number, task in enumerate(stream.tasks):
        aside = np.arange(len(task.train)) % 5 == seed % 5
        train, validation[str(number)] = task.train.take(~aside), task.train.take(aside)
        model.learn(
            (train.pixels, train.labels),
            str(number),
            network=architecture.network,
            image_size=architecture.size,
            seed=seed,
            effort=effort,
            mode=mode,
            advise=False,
            ablation=Ablation(estimate=False),
        )
    if mode == "default":
        model.refresh()
    seconds, summary = time.process_time() - start, model.inspect()
    scores = [
        np.mean(model.predict(list(v.pixels), name).labels == v.labels).item()
        for name, v in validation.items()
    ]
    return {
        "seed": seed,
        "accuracy": round(100 * float(np.mean(scores)), 2),
        "size": round(summary.stored_parameters / sum(t.parameters for t in summary.tasks), 3),
        "cpu_seconds": round(seconds),
        "tasks": [round(100 * score, 1) for score in scores],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stream")
    parser.add_argument("data", type=Path)
    parser.add_argument("--effort", type=float, default=1.0)
    parser.add_argument("--mode", default="default")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--trials", type=Path)
    asked = parser.parse_args()
    stream = load_stream(asked.stream, asked.data, None, ignore)
    for seed in asked.seeds:
        events: list[object] = []
        with tempfile.TemporaryDirectory() as folder:
            model = bns.Model(Path(folder) / "model", listener=events.append)
            line = run(stream, seed, asked.effort, asked.mode, model)
        if asked.trials:
            trials = (vars(event) for event in events if isinstance(event, bns.Candidate))
            known = {"stream": asked.stream, "seed": seed}
            with asked.trials.open("ab") as file:
                file.write(msgspec.json.Encoder().encode_lines(known | trial for trial in trials))
        print(json.dumps({"stream": asked.stream, **line}), flush=True)


if __name__ == "__main__":
    main()
