"""Photo tasks, learned as one stream, beside a probe and a fine-tuning of the same network.

    python benchmarks/photos.py OUT SET... [--seeds 0 1 2] [--methods bns probe fine-tuning]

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
from functools import partial
from pathlib import Path
from statistics import mean

import numpy as np
import timm
import torch
from network_cache import cached_network
from PIL import Image, ImageOps
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn
from torchvision.transforms import v2

import bns
from bns.bench.environment import hardware, running_code
from bns.bench.run_log import append_lines
from bns.networks.backbone import PHOTO_NETWORK
from bns.training.hardware import mixed_precision
from bns.training.objective import Objective

SIZE, EPOCHS, BATCH = 154, 10, 16
CPU = torch.device("cpu")
RATES = (1e-6, 3e-6, 1e-5, 3e-5, 1e-4)
AUGMENT = v2.Compose([v2.RandomResizedCrop(SIZE, (0.6, 1.0)), v2.RandomHorizontalFlip()])


def load(folder: Path, classes: list[str]) -> tuple[Tensor, Tensor]:
    files = sorted(folder.glob("*/*"))
    photos = (ImageOps.exif_transpose(Image.open(file)).convert("RGB") for file in files)
    pixels = np.stack([photo.resize((SIZE, SIZE), Image.Resampling.BILINEAR) for photo in photos])
    x = torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255
    config = timm.get_pretrained_cfg(PHOTO_NETWORK)
    targets = torch.tensor([classes.index(file.parent.name) for file in files])
    return v2.Normalize(config.mean, config.std)(x), targets


def parts(data: Path) -> tuple[Callable[[], tuple[Tensor, Tensor]], ...]:
    classes = sorted(folder.name for folder in (data / "train").iterdir())
    return tuple(partial(load, data / part, classes) for part in ("train", "test"))


def network(classes: int) -> nn.Module:
    return timm.create_model(PHOTO_NETWORK, pretrained=True, img_size=SIZE, num_classes=classes)


@torch.no_grad()
def outputs(model: nn.Module, x: Tensor) -> Tensor:
    return torch.cat([model.eval()(batch) for batch in x.split(32)])


def probe(data: Path) -> dict[str, float]:
    (train, test), start = parts(data), time.process_time()
    (x, y), model, scaler = train(), network(0), StandardScaler()
    head = LogisticRegressionCV(scoring="neg_log_loss", max_iter=500)
    head.fit(scaler.fit_transform(outputs(model, x)), y)
    seconds, (x, y) = time.process_time() - start, test()
    answers = head.predict(scaler.transform(outputs(model, x)))
    return {"accuracy": float(np.mean(answers == y.numpy())), "seconds": seconds}


def fine_tune(x: Tensor, y: Tensor, rate: float, seed: int) -> nn.Module:
    torch.manual_seed(seed)
    model = network(int(y.max()) + 1).train()
    optimiser = torch.optim.AdamW(
        [
            {"params": [p for name, p in model.named_parameters() if not name.startswith("head")]},
            {"params": model.get_classifier().parameters()},
        ]
    )
    steps = EPOCHS * len(y.split(BATCH))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, [rate, 1e-3], total_steps=steps)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(y)).split(BATCH):
            batch = torch.stack([AUGMENT(image) for image in x[rows]])
            with mixed_precision(CPU):  # As in bns, so that the times compare.
                loss = nn.functional.cross_entropy(model(batch), y[rows])
            loss.backward()
            optimiser.step()
            schedule.step()
            optimiser.zero_grad()
    return model


def try_rate(data: Path, rate: float) -> dict[str, float]:
    """On a fifth of the training photos, by bns's own measure. A log loss favours the timid."""
    x, y = parts(data)[0]()
    judges = torch.arange(len(y)) % 5 == 0
    model = fine_tune(x[~judges], y[~judges], rate, seed=0)
    answers = outputs(model, x[judges]).numpy(), y[judges].numpy()
    even = Objective((), *[np.ones(answers[0].shape[1])] * 2)
    return {"cost": float(even.costs(*answers, even.calibrate(*answers)).mean())}


def tune_rate(cost: Callable[[float], float]) -> float:
    """From the middle of RATES to one that is better than both its neighbours."""
    here = len(RATES) // 2
    while (best := min(RATES[max(0, here - 1) : here + 2], key=cost)) != RATES[here]:
        here = RATES.index(best)
    return best


def fine_tuning(data: Path, rate: float, seed: int) -> dict[str, float]:
    (train, test), start = parts(data), time.process_time()
    model = fine_tune(*train(), rate, seed)
    seconds, (x, y) = time.process_time() - start, test()
    accuracy = float((outputs(model, x).argmax(1) == y).float().mean())
    return {"accuracy": accuracy, "seconds": seconds, "rate": rate}


def ours(data: Path, model: bns.Model, seed: int, size: int | None, effort: float) -> dict:
    start = time.process_time()
    learned = model.learn(data, seed=seed, image_size=size, effort=effort)
    seconds, answers = time.process_time() - start, model.predict(data / "test", learned.task)
    truth = [Path(path).parent.name for path in answers.paths]
    return {
        "mean_probability": float(answers.probabilities.max(1).mean()),
        "accuracy": accuracy_score(truth, answers.labels),
        "balanced_accuracy": balanced_accuracy_score(truth, answers.labels),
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
    parser.add_argument("--rate", type=float, help="of the fine-tuning, which is otherwise tuned")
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
        line = key | code | make(data, *more) | {"hardware": hardware(CPU)}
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
        rate = asked.rate or tune_rate(
            lambda rate: kept("rate-trial", try_rate, data, rate, rate=rate)["cost"]
        )
        return kept(method, fine_tuning, data, rate, seed, seed=seed, rate=rate)

    for method in asked.methods:
        for data in asked.sets:
            runs = [run(method, data, seed) for seed in asked.seeds]
            accuracy, seconds = (mean(one[key] for one in runs) for key in ("accuracy", "seconds"))
            print(f"{data.name}, {method}: {accuracy:.1%} in {seconds:.0f} CPU s", flush=True)


if __name__ == "__main__":
    main()
