"""Tasks that cropping, flipping or recolouring would make impossible, with the default network.

    python benchmarks/framing.py PHOTOS [--mark 24] [--effort 1] [--tasks defect place colour]

PHOTOS has subfolders of photos. Each is stretched to 640 by 240 pixels and given a square mark.
"""

import argparse
import random
import tempfile
from pathlib import Path

from PIL import Image, ImageDraw

import bns

WIDTH, HEIGHT = 640, 240
TRAIN, TEST = 120, 80
LEFT, RIGHT = 0, 1
TASKS = {
    "defect": {"sound": None, "faulty": (RIGHT, "black")},
    "place": {"left": (LEFT, "black"), "right": (RIGHT, "black")},
    "colour": {"red": (LEFT, "red"), "green": (LEFT, "green")},
}
"""For each class, the edge at which the mark is, and its colour."""


def write(
    folder: Path, photos: list[Path], marks: dict[str, tuple[int, str] | None], size: int
) -> None:
    for number, file in enumerate(photos):
        label, mark = list(marks.items())[number % len(marks)]
        photo = Image.open(file).convert("RGB").resize((WIDTH, HEIGHT))
        if mark:
            (edge, colour), top = mark, random.Random(number).randrange(HEIGHT - size)
            left = edge * (WIDTH - size)
            ImageDraw.Draw(photo).rectangle((left, top, left + size, top + size), colour)
        target = folder / ("train" if number < TRAIN else "test") / label
        target.mkdir(parents=True, exist_ok=True)
        photo.save(target / f"{number}.jpg")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--mark", type=int, default=24, help="its side, in pixels")
    parser.add_argument("--effort", type=float, default=1.0)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=[*TASKS])
    asked = parser.parse_args()
    files = sorted(asked.photos.glob("*/*.jp*g"))
    photos = random.Random(0).sample(files, TRAIN + TEST)
    for name in asked.tasks:
        with tempfile.TemporaryDirectory() as scratch:
            write(data := Path(scratch, "marked"), photos, TASKS[name], asked.mark)
            model = bns.Model(Path(scratch, "model"))
            size = model.learn(data, effort=asked.effort).image_size
            print(f"{name}: {model.evaluate(data).accuracy:.1%} at {size} pixels", flush=True)


if __name__ == "__main__":
    main()
