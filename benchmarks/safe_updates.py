"""Whether `update` refuses harmful updates and takes sound ones, on tasks of every size.

    python benchmarks/safe_updates.py OUT.jsonl DATA... --seeds 100 101 102

Each seed draws a task from one DATA in turn: 2 to 10 of its classes, with 5 to 100 images of each.
Copies of that task then get one update of each kind, with 5 to 100 new images a class. An update's
cost is the accuracy that it loses on further images, with their true labels. A `test` part is
never opened. The command goes on from the lines that OUT has, and ends with a summary of them.
"""

import argparse
import json
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter

import bns
from bns.core.images import Images
from bns.data import clean, open_dataset
from bns.networks.backbone import choose_architecture
from bns.tasks.loading import training_part

SIZES = (5, 10, 20, 50, 100)
CHECKED = 60
"""Images of each class on which the cost is measured."""
HARMFUL = ("swapped", "shuffled", "one wrong folder")
SOUND = ("more", "one class", "new class", "new camera", "corrected")

Pair = tuple[np.ndarray, np.ndarray]


@dataclass
class Case:
    kind: str
    learned: Pair
    given: Pair


def another_camera(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A little out of focus and off centre, with its own contrast, tint and noise."""
    x = gaussian_filter(pixels / 255, (0, 0, *[pixels.shape[-1] * rng.uniform(0.005, 0.02)] * 2))
    x = np.roll(x, rng.integers(-pixels.shape[-1] // 12, pixels.shape[-1] // 12 + 1, 2), (2, 3))
    x = x ** rng.uniform(0.6, 1.6) * rng.uniform(0.5, 1, (pixels.shape[1], 1, 1))
    x += rng.uniform(0, 0.25) + rng.normal(0, 0.03, x.shape)
    return (x.clip(0, 1) * 255).astype(np.uint8)


def draw(pool: Images, seed: int) -> tuple[dict, Pair, list[Case]]:
    """The sizes, the images that measure the cost, and the cases."""
    rng, n = np.random.default_rng(seed), SIZES[seed % len(SIZES)]
    names, counts = np.unique(pool.labels, return_counts=True)
    names = rng.permutation(names[counts >= CHECKED + n + SIZES[0]])
    classes = names[: min(rng.choice([2, 3, 5, 10]), max(2, len(names) - 1))]
    rows = {name: rng.permutation(np.flatnonzero(pool.labels == name)) for name in names}
    m = min(int(rng.choice(SIZES)), *(len(rows[name]) - CHECKED - n for name in classes))

    def take(which: np.ndarray, start: int, count: int) -> Pair:
        chosen = np.concatenate([rows[name][start : start + count] for name in which])
        return pool.pixels[chosen], pool.labels[chosen]

    learned, (pixels, labels) = take(classes, CHECKED, n), take(classes, CHECKED + n, m)
    a, b = classes[:2]
    swapped = np.where(labels == a, b, np.where(labels == b, a, labels))
    updates = {
        "swapped": (pixels, swapped),
        "shuffled": (pixels, rng.permutation(labels)),
        "one wrong folder": (pixels[labels == a], swapped[labels == a]),
        "more": (pixels, labels),
        "one class": (pixels[labels == a], labels[labels == a]),
        "new camera": (another_camera(pixels, rng), labels),
    }
    if len(names) > len(classes):
        updates["new class"] = take(names[[0, len(classes)]], CHECKED + n, m)
    cases = [Case(kind, learned, given) for kind, given in updates.items()]
    wrong = rng.permutation(len(learned[1]))[: max(1, round(0.15 * len(learned[1])))]
    mistaken = learned[1].copy()
    mistaken[wrong] = [rng.choice(classes[classes != name]) for name in mistaken[wrong]]
    cases.append(Case("corrected", (learned[0], mistaken), (learned[0][wrong], learned[1][wrong])))
    return {"classes": len(classes), "old": n, "new": m}, take(classes, 0, CHECKED), cases


def run(pool: Images, options: dict, seed: int, folder: Path) -> Iterator[dict]:
    sizes, (pixels, truth), cases = draw(pool, seed)
    base, learned = folder / "base", None
    for case in cases:
        if case.learned is not learned:
            shutil.rmtree(base, ignore_errors=True)
            bns.Model(base).learn(learned := case.learned, "task", seed=seed, **options)
            before = np.mean(bns.Model(base).predict(pixels).labels == truth)
        model = bns.Model(shutil.copytree(base, folder / case.kind))
        result = model.update(case.given, seed=seed)
        after = np.mean(model.predict(pixels).labels == truth) if result.accepted else before
        figures = {"before": round(100 * before, 1), "cost": round(100 * (before - after), 1)}
        yield {"kind": case.kind, **sizes, **figures, "accepted": result.accepted}
        shutil.rmtree(model.path)


def summarise(lines: list[dict]) -> None:
    for network in sorted({line["network"] for line in lines}):
        print(network)
        for kind in (*HARMFUL, *SOUND):
            its = [line for line in lines if (line["network"], line["kind"]) == (network, kind)]
            costs = [line["cost"] for line in its if line["accepted"]]
            print(
                f"  {kind}: {len(costs)} of {len(its)} taken; {sum(c >= 5 for c in costs)} cost 5 "
                f"points or more, and the worst {max(costs, default=0)}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", required=True)
    parser.add_argument("--image-size", type=int)
    asked = parser.parse_args()
    asked.out.touch()
    lines = [json.loads(line) for line in asked.out.read_text().splitlines()]
    for seed in asked.seeds:
        data = asked.data[seed % len(asked.data)]
        if any((line["data"], line["seed"]) == (data.name, seed) for line in lines):
            continue
        with open_dataset(data) as dataset, tempfile.TemporaryDirectory() as folder:
            listing = training_part(dataset)
            chosen = choose_architecture(listing.survey(), None, asked.image_size, "default")
            pool = clean(listing.load(chosen.image_format).images).images
            options = {"network": chosen.network, "image_size": chosen.size}
            known = {"data": data.name, **options, "seed": seed}
            new = [known | line for line in run(pool, options, seed, Path(folder))]
        with asked.out.open("a") as file:
            file.writelines(json.dumps(line) + "\n" for line in new)
        lines += new
    summarise(lines)


if __name__ == "__main__":
    main()
