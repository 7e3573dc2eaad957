"""A task taught in eleven parts (one `learn`, ten `update`s) beside one taught all at once.

The third, sixth and last updates each bring a single class. Where DATA has no test part, every
fifth image is set aside as one.
"""

import argparse
import json
import statistics
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

import bns
from bns.core.images import Images
from bns.data import clean, open_dataset
from bns.networks.backbone import choose_architecture

PARTS = 11
SINGLE_CLASS_PARTS = (3, 6, 10)


def deal(train: Images, rng: np.random.Generator) -> list[Images]:
    size = len(train) // PARTS
    first, left = np.split(rng.permutation(len(train)), [size])
    singles = []
    for name, _ in Counter(train.labels).most_common(len(SINGLE_CLASS_PARTS)):
        singles.append(left[train.labels[left] == name][:size])
        left = left[~np.isin(left, singles[-1])]
    parts = [first, *np.array_split(left, PARTS - 1 - len(singles))]
    for place, rows in zip(SINGLE_CLASS_PARTS, singles, strict=True):
        parts.insert(place, rows)
    return [train.take(rows) for rows in parts]


def compare(train: Images, test: Images, options: dict, seed: int, folder: Path) -> dict:
    def pair(images: Images) -> tuple[np.ndarray, list[str]]:
        return images.pixels, images.labels.tolist()

    first, *later = deal(train, np.random.default_rng(seed))
    weekly, at_once = bns.Model(folder / "weekly"), bns.Model(folder / "at once")
    weekly.learn(pair(first), "task", seed=seed, **options)
    updates = [weekly.update(pair(part), seed=seed) for part in later]
    anew = at_once.learn(pair(train), "task", seed=seed, **options)
    costs = [update.seconds / anew.seconds for update in updates]
    return {
        "seed": seed,
        "updated": weekly.evaluate(pair(test)).accuracy,
        "at_once": at_once.evaluate(pair(test)).accuracy,
        "refused_updates": sum(not update.accepted for update in updates),
        "mean_cost": statistics.mean(costs),
        "greatest_cost": max(costs),
        "seconds_at_once": anew.seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--images", type=int, default=2000, help="training images to draw")
    parser.add_argument("--network")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    arguments = parser.parse_args()

    with open_dataset(arguments.data) as dataset:
        listing = dataset.parts.get("train") or dataset.parts["all"]
        architecture = choose_architecture(listing.survey(), arguments.network, None, "default")
        pool = clean(listing.load(architecture.image_format).images).images
        if "test" in dataset.parts:
            test = dataset.parts["test"].load(architecture.image_format).images
        else:
            fifth = np.arange(len(pool)) % 5 == 0
            pool, test = pool.take(~fifth), pool.take(fifth)
    options = {"network": architecture.network, "image_size": architecture.size}
    for seed in arguments.seeds:
        train = pool.take(np.random.default_rng(seed).permutation(len(pool))[: arguments.images])
        with tempfile.TemporaryDirectory() as folder:
            print(json.dumps(compare(train, test, options, seed, Path(folder))), flush=True)


if __name__ == "__main__":
    main()
