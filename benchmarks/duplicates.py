"""Measures near-duplicates: false ones, exposures of one tile, edited copies, digits and cost.

    python benchmarks/duplicates.py CLOTHING TILES MNIST [FOLDER...] [--sizes 64 154 224]

CLOTHING is a checkout of alexeygrigorev/clothing-dataset-small, TILES one of
abin24/Magnetic-tile-defect-datasets., and MNIST the folder of its IDX files. Each FOLDER holds
other photos. The settings were chosen on the even rows and even tiles; the odd ones confirm them.
"""

import argparse
import io
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from photo_sets import tile_numbers
from PIL import Image, ImageEnhance, ImageOps

from bns.core.images import HASH_DTYPE, ImageFormat, Images
from bns.data import open_dataset, stream_images
from bns.data.duplicates import describe, find_copies, find_duplicates

Edit = Callable[[Image.Image], Image.Image]
EDITS: dict[str, Edit] = {
    "saved again": lambda image: jpeg(image, 60),
    "halved": lambda image: jpeg(image.reduce(2), 85),
    "mirrored": lambda image: jpeg(ImageOps.mirror(image), 85),
    "turned": lambda image: jpeg(image.rotate(90, expand=True), 85),
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.25),
    "tilted 12 degrees": lambda image: image.rotate(12, Image.Resampling.BILINEAR),
    "cropped a tenth": lambda image: image.crop(
        tuple(np.multiply(image.size * 2, (0.08, 0.02, 0.98, 0.92)))
    ),
}


def jpeg(image: Image.Image, quality: int) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def prepared(images: Sequence, size: int) -> np.ndarray:
    return np.concatenate([batch.pixels for batch in stream_images(images, ImageFormat(3, size))])


def pictures(pixels: np.ndarray) -> list[Image.Image]:
    return [Image.fromarray(one.transpose(1, 2, 0)) for one in pixels]


def groups(pixels: np.ndarray) -> np.ndarray:
    hashes = np.array([f"{row:032x}" for row in range(len(pixels))], HASH_DTYPE)
    images = Images(pixels, np.full(len(pixels), "photo", object), hashes)
    found = find_duplicates(images, describe(pixels), np.zeros(len(pixels), int)).groups(hashes)
    return np.arange(len(pixels)) if found is None else found


def grouped(pixels: np.ndarray) -> str:
    sizes = np.unique(groups(pixels), return_counts=True)[1]
    return f"{sizes[sizes > 1].sum()} of {len(pixels)} grouped, largest group {sizes.max()}"


def together(pixels: np.ndarray, tiles: np.ndarray) -> str:
    found = groups(pixels)
    true, joined = (np.triu(one[:, None] == one, 1) for one in (tiles, found))
    both = (true & joined).sum()
    return (
        f"{both / true.sum():.1%} of pairs together, {both / joined.sum():.1%} of joined are true"
    )


def copies(files: Sequence[Path], pixels: np.ndarray, size: int) -> None:
    """Edits a hundred of the even rows' files. The odd rows are no copies, as far as is known."""
    rows = np.arange(0, len(files), 2)
    remembered = prepared([jpeg(one, 95) for one in pictures(pixels[rows])], size)
    print(f"  other photos called copies: {find_copies(pixels[1::2], remembered).mean():.1%}")
    rows = rows[:: max(1, len(rows) // 100)][:100]
    originals = [ImageOps.exif_transpose(Image.open(files[row])).convert("RGB") for row in rows]
    for name, edit in EDITS.items():
        edited = prepared([*map(edit, originals)], size)
        found = groups(np.concatenate([edited, pixels[rows]])).reshape(2, -1)
        print(
            f"  {name}: {(found[0] == found[1]).mean():.0%} grouped, "
            f"{find_copies(edited, remembered).mean():.0%} called copies"
        )


def digits(folder: Path) -> None:
    with open_dataset(folder) as dataset:
        originals = pictures(dataset.parts["test"].load(ImageFormat(3, 28)).images.pixels[:6000])
    for saved, size in (16, 16), (28, 28), (32, 32), (28, 154):
        pixels = prepared(originals, saved)
        references, others = np.split(prepared(pictures(pixels), size), [5000])
        line = f"digits of {saved} at {size}: others {find_copies(others, references).mean():.1%}"
        for quality in 90, 75, 50:
            again = prepared([jpeg(one, quality) for one in pictures(pixels[:500])], size)
            line += f", quality {quality} {find_copies(again, references).mean():.1%}"
        print(line)


def cost() -> None:
    """Both sizes are past the number of photos that each one is compared with."""
    seconds = []
    for count in 12_000, 48_000:
        pixels = np.random.default_rng(0).integers(0, 256, (count, 1, 24, 24), np.uint8)
        start = time.process_time()
        groups(pixels)
        seconds.append(time.process_time() - start)
    print(f"4 times the photos take {seconds[1] / seconds[0]:.1f} times as long")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "clothing", "tiles", "mnist":
        parser.add_argument(name, type=Path)
    parser.add_argument("folders", type=Path, nargs="*")
    parser.add_argument("--sizes", type=int, nargs="*", default=[64, 154, 224])
    parser.add_argument("--cost", action="store_true", help="also time it, for some minutes")
    at = parser.parse_args()
    clothes = sorted(f for part in ("train", "validation") for f in at.clothing.glob(f"{part}/*/*"))
    tile_of = tile_numbers(list(at.tiles.glob("MT_*/Imgs/*.jpg")))
    tiles = np.array(list(tile_of.values()))
    for size in at.sizes:
        pixels = prepared(clothes, size)
        print(f"clothing at {size}: {grouped(pixels)}; odd half: {grouped(pixels[1::2])}")
        copies(clothes[1:], pixels[1:], size)
        pixels, odd = prepared(list(tile_of), size), tiles % 2 == 1
        print(f"tiles at {size}: {together(pixels, tiles)}")
        print(f"  odd half: {together(pixels[odd], tiles[odd])}")
        for folder in at.folders:
            print(f"{folder} at {size}: {grouped(prepared([folder], size))}")
    digits(at.mnist)
    if at.cost:
        cost()


if __name__ == "__main__":
    main()
