"""The peak memory of `bns learn` on many photos, beside that on a tenth of them.

The photos are distinct crops of those in PHOTOS, which has a subfolder for each class. Crops of one
photo form a group. Options that this script does not know go to `bns learn`. Needs Linux or macOS.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from bns.data.files import is_image_name

SIZE = (320, 240)


def write_crops(photos: list[Path], count: int, folder: Path) -> None:
    def crop(number: int) -> None:
        rng = np.random.default_rng(number)
        with Image.open(photos[number]) as original:
            photo = original.convert("RGB")
        target = folder / photos[number].parent.name
        target.mkdir(parents=True, exist_ok=True)
        for index in range(number, count, len(photos)):
            left, top, right, bottom = rng.uniform(0, 0.25, 4) * np.tile(photo.size, 2)
            box = (left, top, photo.width - right, photo.height - bottom)
            photo.resize(SIZE, Image.Resampling.BILINEAR, box).save(
                target / f"{number}_{index}.jpg"
            )

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(crop, range(min(count, len(photos)))))


def learn(data: Path, model: Path, options: list[str]) -> tuple[dict, float, float]:
    """The result, the seconds, and the peak resident memory in GB."""
    command = [sys.executable, "-m", "bns", "learn", model, data, "--group", "{group}_*", "--json"]
    start = time.perf_counter()
    with subprocess.Popen([*command, *options], stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("bns learn failed.")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return json.loads(output), time.perf_counter() - start, peak / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("photos", type=Path, metavar="PHOTOS")
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--budget", default="30m", help="passed on, unless it is empty")
    arguments, options = parser.parse_known_args()
    options += ["--budget", arguments.budget] if arguments.budget else []
    photos = sorted(path for path in arguments.photos.glob("*/*") if is_image_name(path.name))
    if not photos:
        parser.error(f"{arguments.photos} has no subfolders of photos")
    photos = [photos[row] for row in np.random.default_rng(0).permutation(len(photos))]

    print("| Photos | Network | Size | Held-out accuracy | Seconds | Peak GB | Of the first |")
    print("|---|---|---|---|---|---|---|")
    peaks = []
    for count in arguments.count // 10, arguments.count:
        with tempfile.TemporaryDirectory() as scratch:
            write_crops(photos, count, data := Path(scratch, "photos"))
            result, seconds, peak = learn(data, Path(scratch, "model"), options)
        peaks.append(peak)
        print(
            f"| {result['images']:,} | {result['network']} | {result['image_size']} "
            f"| {result['held_out_accuracy']:.1%} | {seconds:.0f} | {peak:.2f} "
            f"| {peak / peaks[0]:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
