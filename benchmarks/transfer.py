"""What a task of five photos a class gains from an earlier task of 200.

    python benchmarks/transfer.py EARLIER LATER [--draws 3]

Both are folders of class folders, and may be the same. Each draw of LATER's photos is learned alone
and after EARLIER, and both are scored by balanced accuracy on further photos of LATER.
"""

import argparse
import random
import tempfile
from pathlib import Path

from sklearn.metrics import balanced_accuracy_score

import bns

MANY, FEW, CHECKED = 200, 5, 150


def shuffled(folder: Path) -> list[Path]:
    photos = sorted(folder.glob("*/*"))
    return random.Random(0).sample(photos, len(photos))


def labelled(photos: list[Path]) -> tuple[list[Path], list[str]]:
    return photos, [photo.parent.name for photo in photos]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("earlier", type=Path)
    parser.add_argument("later", type=Path)
    parser.add_argument("--draws", type=int, default=3)
    asked = parser.parse_args()
    many = shuffled(asked.earlier)[:MANY]
    rest = [photo for photo in shuffled(asked.later) if photo not in many]
    cut = min(CHECKED, len(rest) // 2)
    (checked, truth), pool = labelled(rest[:cut]), rest[cut:]
    classes = [[photo for photo in pool if photo.parent.name == c] for c in sorted({*truth})]
    with tempfile.TemporaryDirectory() as folder:
        model = bns.Model(folder)
        model.learn(labelled(many), "earlier")
        for seed in range(asked.draws):
            draw = random.Random(seed).sample
            few = labelled([p for its in classes for p in draw(its, min(FEW, len(its)))])
            model.learn(few, f"alone {seed}", seed=seed, private=True, sources=[])
            model.learn(few, f"after {seed}", seed=seed, private=True)
        answers = model.predict(checked, "all")
    for way in "alone", "after":
        tasks = (answers[f"{way} {seed}"] for seed in range(asked.draws))
        scores = [100 * balanced_accuracy_score(truth, task.labels) for task in tasks]
        print(f"{way}: {sum(scores) / len(scores):.1f}", *(f"{score:.1f}" for score in scores))


if __name__ == "__main__":
    main()
