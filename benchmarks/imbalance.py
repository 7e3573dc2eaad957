"""Recall of a class that is 20 times rarer than the other, on CIFAR-100 pairs.

python benchmarks/imbalance.py CIFAR100_FOLDER [--network NAME] [--pairs COMMON:RARE...]
"""

import argparse
import tempfile

import numpy as np

import bns
from bns.core.images import ImageFormat
from bns.data import open_dataset

PAIRS = ("apple:aquarium_fish", "baby:bear", "beaver:bed")
COMMON, RARE = 400, 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--network")
    parser.add_argument("--image-size", type=int)
    parser.add_argument("--effort", type=float, default=1.0)
    parser.add_argument("--pairs", nargs="+", default=PAIRS)
    asked = parser.parse_args()
    for pair in (tuple(pair.split(":")) for pair in asked.pairs):
        read = bns.ReadOptions(classes=pair)
        with open_dataset(asked.data, read) as dataset:
            images = dataset.parts["train"].load(ImageFormat(3, 32)).images
        kept = zip(pair, (COMMON, RARE), strict=True)
        few = images.take(np.concatenate([np.flatnonzero(images.labels == c)[:n] for c, n in kept]))
        with tempfile.TemporaryDirectory() as folder:
            model = bns.Model(folder)
            options = {key: vars(asked)[key] for key in ("network", "image_size", "effort")}
            model.learn((few.pixels, few.labels), "a", **options)
            figures = model.evaluate(asked.data, read=read).per_class
        print(", ".join(f"{one.name} {one.recall:.0%}" for one in figures), flush=True)


if __name__ == "__main__":
    main()
