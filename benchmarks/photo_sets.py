"""Deals public photo sets into the `train` and `test` class folders that photos.py takes.

    python benchmarks/photo_sets.py OUT ANTS TRASHNET TILES ELPV

The arguments are checkouts of the sets that docs/measurements.md names.
"""

import argparse
import random
import shutil
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from pathlib import Path

TRAIN, TEST = 400, 300
Photos = Sequence[tuple[Path, str]]


def write(folder: Path, train: Photos, test: Photos) -> None:
    for part, photos in ("train", train), ("test", test):
        for file, label in photos:
            (folder / part / label).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, folder / part / label)


def deal(photos: Photos, subject: Callable[[Path], object]) -> tuple[Photos, Photos]:
    """Photos of one subject stay on one side."""
    order = sorted(photos, key=lambda photo: random.Random(str(subject(photo[0]))).random())
    return order[:TRAIN], order[-TEST:]


def in_folders(folder: Path) -> Photos:
    return [(file, file.parent.name) for file in sorted(folder.glob("*/*.jp*g"))]


def tile_numbers(files: Sequence[Path]) -> dict[Path, int]:
    """A tile is shot at rising exposures, as expE_num_N.jpg with a running N."""
    ordered = sorted(files, key=lambda file: (file.parent, int(file.stem.rpartition("_")[2])))
    starts = (after.stem[:4] <= before.stem[:4] for before, after in pairwise(ordered))
    return dict(zip(ordered, accumulate(starts, initial=0), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "out", "ants", "trash", "tiles", "elpv":
        parser.add_argument(name, type=Path)
    at = parser.parse_args()
    write(at.out / "ants", in_folders(at.ants / "train"), in_folders(at.ants / "val"))
    write(at.out / "trash", *deal(in_folders(at.trash / "dataset-resized"), lambda f: f.name))

    tiles = [(file, file.parts[-3]) for file in sorted(at.tiles.glob("MT_*/Imgs/*.jpg"))]
    write(at.out / "tiles", *deal(tiles, tile_numbers([file for file, _ in tiles]).get))

    labels = next(at.elpv.rglob("labels.csv"))
    rows = (line.split() for line in labels.read_text().splitlines())
    cells = [(labels.parent / name, "faulty" if float(p) > 0.5 else "sound") for name, p, _ in rows]
    write(at.out / "cells", *deal(cells, lambda file: file.name))


if __name__ == "__main__":
    main()
