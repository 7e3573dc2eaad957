"""Photo tasks, learned as one stream, beside rivals that use the same network.

    python benchmarks/photos.py OUT SET... [--seeds 0 1 2] [--methods bns probe fine-tuning]

The other rivals are `lora`, which needs peft, and `fastai`, which needs fastai.
Each SET has class folders under `train` and `test`. Each finished run adds a line to
OUT/photos.jsonl, and is not made again.
The method `auto`, after `bns`, counts the test photos for which `--task auto` picks their own task.
The seconds of a run with `--cache` mean nothing.
"""

import argparse
import json
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from statistics import mean

import torch
from network_cache import cached_network
from photo_rivals import SIZE, TRAINERS, probe, scores, trained, try_rate, tune_rate

import bns
from bns.bench.environment import hardware, running_code
from bns.bench.run_log import append_lines


def ours(data: Path, model: bns.Model, seed: int, size: int | None, effort: float) -> dict:
    start = time.process_time()
    learned = model.learn(data, seed=seed, image_size=size, effort=effort)
    seconds, answers = time.process_time() - start, model.predict(data / "test", learned.task)
    truth = [Path(path).parent.name for path in answers.paths]
    return {
        "mean_probability": float(answers.probabilities.max(1).mean()),
        **scores(truth, answers.labels),
        "estimated_accuracy": learned.estimated_accuracy,
        "seconds": seconds,
        "added": learned.added_parameters / learned.parameters,
        "sources": learned.plan.sources,
    }


def picks(data: Path, model: bns.Model) -> dict[str, float]:
    start, tasks = time.process_time(), model.predict(data / "test", "auto").tasks
    right = mean(task == data.name for task in tasks)
    return {"accuracy": right, "seconds": time.process_time() - start}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--methods", nargs="+", default=["bns", "probe", "fine-tuning"])
    parser.add_argument("--rate", type=float, help="of a rival, which is otherwise tuned")
    parser.add_argument("--tune-on", type=Path, help="one SET that tunes the rates for all")
    parser.add_argument("--size", type=int, help=f"of bns's images. Its rivals' have {SIZE} pixels")
    parser.add_argument("--effort", type=float, default=1.0, help="of bns. Give each its own OUT")
    parser.add_argument("--cache", type=Path, help="lets bns's seeds share the network's passes")
    asked = parser.parse_args()
    asked.out.mkdir(parents=True, exist_ok=True)

    file, code = asked.out / "photos.jsonl", running_code()

    def kept(
        method: str, make: Callable[..., dict], data: Path, *more: object, **key: object
    ) -> dict:
        key = {"set": data.name, "method": method, **key}
        for line in map(json.loads, file.read_text().splitlines() if file.exists() else []):
            if key.items() <= line.items():
                return line
        line = key | code | make(data, *more) | {"hardware": hardware(torch.device("cpu"))}
        append_lines(file, [json.dumps(line).encode()])
        return line

    def run(method: str, data: Path, seed: int) -> dict[str, float]:
        model, size = bns.Model(asked.out / f"model-{seed}-{asked.size or 'default'}"), asked.size
        if method == "bns":
            with cached_network(asked.cache) if asked.cache else nullcontext():
                key = {"seed": seed, "size": size} | ({"cached": True} if asked.cache else {})
                return kept(method, ours, data, model, seed, size, asked.effort, **key)
        if method == "auto":
            return kept(method, picks, data, model, seed=seed, size=size)
        if method == "probe":
            return kept(method, probe, data)
        (train, rates), judge = TRAINERS[method], asked.tune_on or data
        rate = asked.rate or tune_rate(
            rates,
            lambda rate: kept(f"{method} trial", try_rate, judge, train, rate, rate=rate)["cost"],
        )
        return kept(method, trained, data, train, rate, seed, seed=seed, rate=rate)

    for method in asked.methods:
        for data in asked.sets:
            runs = [run(method, data, seed) for seed in asked.seeds]
            accuracy, seconds = (mean(one[key] for one in runs) for key in ("accuracy", "seconds"))
            print(f"{data.name}, {method}: {accuracy:.1%} in {seconds:.0f} CPU s", flush=True)


if __name__ == "__main__":
    main()
