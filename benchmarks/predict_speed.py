"""`predict` beside a plain fp32 timm loop: a folder, one photo a call, and a folder with `--fast`.
Also `--task all` beside one task for each network and size in use.

Both sides have their weights loaded. They take turns, and the clock is this process's CPU time,
so decoding on other threads counts too. The timm loop has the network and size of MODEL's first
pretrained task, with weights from the hub. The labels of `--fast` are compared on all of FOLDER.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

import bns
from bns.core.route import Route
from bns.data.files import is_image_name
from bns.networks.backbone import backbone_of
from bns.store import Store

BATCHES = (8, 32)
"""The timm loop is tried with each, and the quicker counts."""


def timm_network(route: Route, device: str) -> Callable[[list], torch.Tensor]:
    """From image files to their probabilities."""
    name, size = route.architecture.network, route.architecture.size
    options = {"img_size": size} if name.startswith(("vit", "deit")) else {}
    classes = len(route.head.classes)
    network = timm.create_model(name, pretrained=True, num_classes=classes, **options)
    network = network.eval().to(device)
    mean, std = (
        torch.tensor(network.pretrained_cfg[key])[:, None, None] for key in ("mean", "std")
    )

    @torch.inference_mode()
    def probabilities(files: list) -> torch.Tensor:
        images = [
            Image.open(file).convert("RGB").resize((size, size), Image.Resampling.BILINEAR)
            for file in files
        ]
        pixels = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255
        return network(((pixels - mean) / std).to(device)).softmax(1).cpu()

    return probabilities


def timm_loop(route: Route, device: str) -> Callable[[list[Path], int], None]:
    probabilities = timm_network(route, device)

    def run(paths: list[Path], batch: int) -> None:
        for start in range(0, len(paths), batch):
            probabilities(paths[start : start + batch])

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", type=int, default=64, help="how many of FOLDER's are timed")
    parser.add_argument("--repeats", type=int, default=3, help="the median counts")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--wall", action="store_true", help="wall time, for a GPU or many threads")
    arguments = parser.parse_args()

    with Store(arguments.model).reading() as snapshot:
        routes = {name: snapshot.task(name).version.route for name in snapshot.names}
    task = next((name for name in routes if not backbone_of(routes[name].architecture).cheap), None)
    found = sorted(path for path in arguments.folder.rglob("*") if is_image_name(path.name))
    if task is None or not found:
        parser.error("MODEL needs a task on a pretrained network, and FOLDER needs images.")
    paths = found[:: max(1, len(found) // arguments.images)][: arguments.images]
    one_for_each = {routes[name].architecture: name for name in reversed(routes)}.values()
    predict = bns.Model(arguments.model, device=arguments.device).predict
    plain = timm_loop(routes[task], arguments.device)
    runs: dict[str, Callable[[list[Path]], object]] = {
        **{f"timm_{batch}": partial(plain, batch=batch) for batch in (1, *BATCHES)},
        "folder": partial(predict, task=task),
        "one_photo": lambda paths: [predict(path, task) for path in paths],
        "fast": partial(predict, task=task, fast=True),
        "all": partial(predict, task="all"),
        "one_pass_each": lambda paths: [predict(paths, name) for name in one_for_each],
    }
    clock = time.perf_counter if arguments.wall else time.process_time

    def milliseconds(run: Callable[[list[Path]], object]) -> float:
        start = clock()
        run(paths)
        return 1000 * (clock() - start) / len(paths)

    for run in runs.values():
        run(paths[:1])
    rounds = []
    for _ in range(arguments.repeats):
        ms = {name: milliseconds(run) for name, run in runs.items()}
        batched = min(ms[f"timm_{batch}"] for batch in BATCHES)
        rounds.append(
            {f"{name}_ms_a_photo": value for name, value in ms.items()}
            | {
                "folder_speedup": batched / ms["folder"],
                "one_photo_speedup": ms["timm_1"] / ms["one_photo"],
                "fast_speedup": batched / ms["fast"],
                "all_over_one_pass_each": ms["all"] / ms["one_pass_each"],
            }
        )
    exact, fast = (predict(arguments.folder, task, fast=fast) for fast in (False, True))
    figures = {
        "network": routes[task].architecture.network,
        "image_size": routes[task].architecture.size,
        "images": len(paths),
        "tasks": len(routes),
        "threads": torch.get_num_threads(),
        **{key: round(statistics.median(one[key] for one in rounds), 2) for key in rounds[0]},
        "images_compared": len(exact),
        "fast_same_labels": round(np.equal(exact.labels, fast.labels).mean(), 4),
        "fast_largest_change": float(np.nanmax(abs(exact.probabilities - fast.probabilities))),
    }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
