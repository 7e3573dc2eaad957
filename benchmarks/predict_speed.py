"""`predict` beside a plain timm loop, and `--task all` beside one run for each task.

Every run loads its weights, and all run in this process, so none pays for importing PyTorch. The
timm loop has the network and size of MODEL's first pretrained task, with weights from the hub.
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
from bns.core.route import Architecture
from bns.data.files import is_image_name
from bns.networks.backbone import backbone_of
from bns.store import Store

BATCH = 32


@torch.inference_mode()
def timm_loop(architecture: Architecture, classes: int, paths: list[Path], device: str) -> None:
    name, size = architecture.network, architecture.size
    options = {"img_size": size} if name.startswith(("vit", "deit")) else {}
    network = timm.create_model(name, pretrained=True, num_classes=classes, **options)
    network = network.eval().to(device)
    mean, std = (
        torch.tensor(network.pretrained_cfg[key])[:, None, None] for key in ("mean", "std")
    )
    for start in range(0, len(paths), BATCH):
        images = [
            Image.open(path).convert("RGB").resize((size, size), Image.Resampling.BILINEAR)
            for path in paths[start : start + BATCH]
        ]
        pixels = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255
        network(((pixels - mean) / std).to(device)).softmax(1).cpu()


def seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", type=int, help="use only the first so many")
    parser.add_argument("--repeats", type=int, default=3, help="the median counts")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()

    with Store(arguments.model).reading() as snapshot:
        routes = {name: snapshot.task(name).version.route for name in snapshot.names}
    first = next(
        (name for name in routes if not backbone_of(routes[name].architecture).cheap), None
    )
    found = sorted(path for path in arguments.folder.rglob("*") if is_image_name(path.name))
    paths = found[: arguments.images]
    if first is None or not paths:
        parser.error("MODEL needs a task on a pretrained network, and FOLDER needs images.")
    inputs = paths if arguments.images else arguments.folder
    model, route = bns.Model(arguments.model, device=arguments.device), routes[first]
    plain = partial(timm_loop, route.architecture, len(route.head.classes), device=arguments.device)

    plain(paths[:1])
    model.predict(paths[:1], first)
    rounds = []
    for _ in range(arguments.repeats):
        timm_seconds = seconds(partial(plain, paths))
        separate = {name: seconds(partial(model.predict, inputs, name)) for name in routes}
        together = seconds(partial(model.predict, inputs, "all"))
        rounds.append(
            {
                "timm_seconds": timm_seconds,
                "predict_seconds": separate[first],
                "separate_seconds": sum(separate.values()),
                "all_seconds": together,
                "predict_over_timm": separate[first] / timm_seconds,
                "all_over_separate": together / sum(separate.values()),
            }
        )
    setting = {
        "network": route.architecture.network,
        "image_size": route.architecture.size,
        "images": len(paths),
        "tasks": len(routes),
        "threads": torch.get_num_threads(),
    }
    medians = {key: round(statistics.median(one[key] for one in rounds), 3) for key in rounds[0]}
    print(json.dumps(setting | medians))


if __name__ == "__main__":
    main()
