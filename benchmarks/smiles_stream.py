"""Deals the faces of the SMILEsmileD set into a stream that stands in for F-CelebA.

    python benchmarks/smiles_stream.py SMILEsmileD/SMILEs OUT

Like F-CelebA's, each of its ten tasks has 96 training faces, smiling or not. Unlike them, it has
200 test faces, the faces are grey, and a task is a random draw and not one person.
"""

import argparse
import random
import shutil
from itertools import product
from pathlib import Path

TASKS = 10
EACH_CLASS = {"train": 48, "test": 100}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faces", type=Path)
    parser.add_argument("out", type=Path)
    asked, rng = parser.parse_args(), random.Random(0)
    for source, name in ("positives", "smiling"), ("negatives", "not smiling"):
        faces = sorted((asked.faces / source).rglob("*.jpg"))
        rng.shuffle(faces)
        for task, (part, count) in product(range(1, TASKS + 1), EACH_CLASS.items()):
            (folder := asked.out / str(task) / part / name).mkdir(parents=True)
            for _ in range(count):
                shutil.copy(faces.pop(), folder)


if __name__ == "__main__":
    main()
