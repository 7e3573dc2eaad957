"""All of a model's tasks in one 8-bit file: its size, its accuracy, and one task's speed.

PHOTOS has a folder TASK/test/CLASS for each task. The file is run by the example in docs/export.md.
It takes turns with a plain fp32 timm loop, both on one thread and with decoding, by CPU time.
"""

import argparse
import json
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import msgspec
import torch
from predict_speed import BATCHES, timm_loop

import bns
from bns.data.files import is_image_name
from bns.store import Store

EXAMPLE = Path(__file__).parents[1] / "docs/export.md"


def documented_label(file: Path) -> Callable[[Path, str], str]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options, names = onnxruntime.SessionOptions(), {}
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options)
    with mock.patch.object(onnxruntime, "InferenceSession", return_value=session):
        exec(re.search(r"```python\n(.*?)```", EXAMPLE.read_text("utf-8"), re.S)[1], names)
    return names["label"]


def photos_of(root: Path, task: str) -> list[Path]:
    return sorted(path for path in (root / task / "test").glob("*/*") if is_image_name(path.name))


def speeds(model: bns.Model, task: str, files: dict[str, Path], paths: list[Path]) -> dict:
    with Store(model.path).reading() as snapshot:
        plain = timm_loop(snapshot.task(task).version.route, "cpu")
    runs = {f"timm_{batch}": partial(plain, batch=batch) for batch in (1, *BATCHES)}
    for name, file in files.items():
        label = documented_label(file)
        runs[name] = lambda paths, label=label: [label(path, task) for path in paths]
    for run in runs.values():
        run(paths[:1])
    rounds = []
    for _ in range(3):
        ms = {}
        for name, run in runs.items():
            start = time.process_time()
            run(paths)
            ms[name] = 1000 * (time.process_time() - start) / len(paths)
        best = min(value for name, value in ms.items() if name not in files)
        ratios = {f"{name}_speedup": best / ms[name] for name in files}
        rounds.append({f"{name}_ms_a_photo": value for name, value in ms.items()} | ratios)
    return {key: round(statistics.median(one[key] for one in rounds), 2) for key in rounds[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--fp32", type=Path, help="what photos.py wrote, to spare evaluating again")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    model = bns.Model(arguments.model, device="cpu")
    lines = arguments.fp32.read_text().splitlines() if arguments.fp32 else []
    known = {line["set"]: line["accuracy"] for line in map(json.loads, lines)}

    def tell(**figures: object) -> None:
        print(msgspec.json.encode(figures).decode(), flush=True)

    with tempfile.TemporaryDirectory() as scratch:
        files = {name: Path(scratch, f"{name}.onnx") for name in ("all_tasks", "one_task")}
        start = time.process_time()
        made = model.export(files["all_tasks"], "all", int8=True)
        tell(
            megabytes=files["all_tasks"].stat().st_size / 1e6,
            export_seconds=time.process_time() - start,
            agreement=made.agreement,
            checks=made.checks,
        )
        label, pairs = documented_label(files["all_tasks"]), []
        for task in (one.name for one in made.tasks):
            paths = photos_of(arguments.photos, task)
            int8 = statistics.mean(label(path, task) == path.parent.name for path in paths)
            fp32 = (
                known.get(task) or model.evaluate(arguments.photos / task / "test", task).accuracy
            )
            pairs.append((fp32, int8))
            tell(task=task, images=len(paths), fp32=fp32, int8=int8)
        fp32, int8 = map(statistics.mean, zip(*pairs, strict=True))
        tell(mean_fp32=fp32, mean_int8=int8)

        task = made.tasks[0].name
        model.export(files["one_task"], task, int8=True)
        paths = photos_of(arguments.photos, task)[: max(BATCHES)]
        tell(task=task, megabytes=files["one_task"].stat().st_size / 1e6)
        tell(**speeds(model, task, files, paths))


if __name__ == "__main__":
    main()
