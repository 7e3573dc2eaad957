"""Deals public photo sets into the `train` and `test` class folders that photos.py takes.

    python benchmarks/photo_sets.py OUT ANTS TRASHNET TILES ELPV

The arguments are checkouts of the sets that docs/measurements.md names. OUT/more has six smaller
tasks, which make a stream of ten, from photos that the first four do not use.
"""

import argparse
import random
import shutil
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from pathlib import Path

TRAIN, TEST, SMALL = 400, 300, 150
Photos = Sequence[tuple[Path, str]]


def write(folder: Path, train: Photos, test: Photos) -> None:
    for part, photos in ("train", train), ("test", test):
        for file, label in photos:
            (folder / part / label).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, folder / part / label)


def deal(folder: Path, photos: Photos, subject: Callable[[Path], object]) -> Photos:
    """Photos of one subject stay on one side. Returns those that are left."""
    order = sorted(photos, key=lambda photo: random.Random(str(subject(photo[0]))).random())
    write(folder, order[:TRAIN], order[-TEST:])
    return order[TRAIN:-TEST]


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
    trash = deal(at.out / "trash", in_folders(at.trash / "dataset-resized"), lambda f: f.name)

    tiles = [(file, file.parts[-3]) for file in sorted(at.tiles.glob("MT_*/Imgs/*.jpg"))]
    tiles = deal(at.out / "tiles", tiles, tile_numbers([file for file, _ in tiles]).get)

    labels = next(at.elpv.rglob("labels.csv"))
    rows = (line.split() for line in labels.read_text().splitlines())
    facts = {labels.parent / name: (float(fault), kind) for name, fault, kind in rows}
    cells = [(file, "faulty" if fault > 0.5 else "sound") for file, (fault, _) in facts.items()]
    cells = deal(at.out / "cells", cells, lambda file: file.name)

    more = {
        "-or-".join(pair): [photo for photo in trash if photo[1] in pair]
        for pair in (("glass", "plastic"), ("cardboard", "paper"), ("metal", "trash"))
    }
    more["tile-defects"] = [photo for photo in tiles if photo[1] != "MT_Free"]
    more["cell-kinds"] = [(file, facts[file][1]) for file, _ in cells]
    more["cell-grades"] = [(file, f"{3 * facts[file][0]:.0f}") for file, _ in reversed(cells)]
    for name, photos in more.items():
        write(at.out / "more" / name, photos[:SMALL], photos[SMALL : 2 * SMALL])


if __name__ == "__main__":
    main()
