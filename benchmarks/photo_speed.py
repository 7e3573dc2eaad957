"""CPU seconds and peak memory of the verbs on photos, in Python and through the command line.

    python benchmarks/photo_speed.py PHOTOS --images 20 300 [--megapixels 12] [--ways python]

PHOTOS has class folders. `learn` gets that many of them, and the other verbs 20 more. In Python
the libraries are already imported, and `evaluate` finds the network loaded by `predict`.
"""

import argparse
import json
import random
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import timm  # noqa: F401
from PIL import Image

import bns

MORE = 20


def write(folder: Path, photos: list[Path], megapixels: float | None) -> Path:
    for number, photo in enumerate(photos):
        (folder / photo.parent.name).mkdir(parents=True, exist_ok=True)
        image = Image.open(photo).convert("RGB")
        scale = (1e6 * megapixels / image.width / image.height) ** 0.5 if megapixels else 1
        image = image.resize((round(scale * image.width), round(scale * image.height)))
        image.save(folder / photo.parent.name / f"{number}.jpg", quality=92)
    return folder


def measure(way: str, model: Path, first: Path, more: Path) -> dict[str, float]:
    who, opened = (
        resource.RUSAGE_SELF if way == "python" else resource.RUSAGE_CHILDREN,
        bns.Model(model),
    )
    seconds = {}
    for verb, data in ("learn", first), ("predict", more), ("evaluate", more), ("update", more):
        before = sum(resource.getrusage(who)[:2])
        if way == "python":
            getattr(opened, verb)(data)
        else:
            command = [sys.executable, "-m", "bns", verb, model, data]
            subprocess.run(command, check=True, capture_output=True)
        seconds[verb] = round(sum(resource.getrusage(who)[:2]) - before, 1)
    return seconds | {"peak_gb": round(resource.getrusage(who).ru_maxrss / 2**20, 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--images", type=int, nargs="+", default=[20, 300])
    parser.add_argument("--megapixels", type=float, help="enlarges the photos to this first")
    parser.add_argument("--ways", nargs="+", default=["python", "command"])
    asked = parser.parse_args()
    photos = sorted(asked.photos.glob("*/*"))
    random.Random(0).shuffle(photos)
    for count in asked.images:
        with tempfile.TemporaryDirectory() as name:
            first = write(Path(name, "first"), photos[MORE:][:count], asked.megapixels)
            more = write(Path(name, "more"), photos[:MORE], asked.megapixels)
            for way in asked.ways:
                figures = measure(way, Path(name, way), first, more)
                print(json.dumps({"images": count, "way": way, **figures}), flush=True)


if __name__ == "__main__":
    main()
