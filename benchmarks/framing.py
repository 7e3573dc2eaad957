"""Tasks that cropping, flipping or recolouring would make impossible, with the default network.

    python benchmarks/framing.py PHOTOS

PHOTOS has subfolders of photos. Each is stretched to 640 by 240 pixels and given a square mark.
"""

import argparse
import random
import tempfile
from pathlib import Path

from PIL import Image, ImageDraw

import bns

WIDTH, HEIGHT, MARK = 640, 240, 24
TRAIN, TEST = 120, 80
LEFT, RIGHT = 0, WIDTH - MARK
TASKS = {
    "a defect at the edge": {"sound": None, "faulty": (RIGHT, "black")},
    "left or right": {"left": (LEFT, "black"), "right": (RIGHT, "black")},
    "colour": {"red": (LEFT, "red"), "green": (LEFT, "green")},
}
"""For each class, the mark's left side and its colour."""


def write(folder: Path, photos: list[Path], marks: dict[str, tuple[int, str] | None]) -> None:
    for number, file in enumerate(photos):
        label, mark = list(marks.items())[number % len(marks)]
        photo = Image.open(file).convert("RGB").resize((WIDTH, HEIGHT))
        if mark:
            (left, colour), top = mark, random.Random(number).randrange(HEIGHT - MARK)
            ImageDraw.Draw(photo).rectangle((left, top, left + MARK, top + MARK), colour)
        target = folder / ("train" if number < TRAIN else "test") / label
        target.mkdir(parents=True, exist_ok=True)
        photo.save(target / f"{number}.jpg")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    files = sorted(parser.parse_args().photos.glob("*/*.jp*g"))
    photos = random.Random(0).sample(files, TRAIN + TEST)
    for name, marks in TASKS.items():
        with tempfile.TemporaryDirectory() as scratch:
            write(data := Path(scratch, "marked"), photos, marks)
            model = bns.Model(Path(scratch, "model"))
            model.learn(data)
            print(f"{name}: {model.evaluate(data).accuracy:.1%}", flush=True)


if __name__ == "__main__":
    main()
