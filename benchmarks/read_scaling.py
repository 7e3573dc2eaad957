"""How the time and memory of reading grow with the data, and what each limit's refusal costs.

Each case runs in a process of its own, so that its peak memory is its own. Needs Linux or macOS.
"""

import argparse
import gzip
import io
import json
import resource
import shutil
import struct
import sys
import tarfile
import tempfile
import time
import zipfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from PIL import Image

from bns.core.errors import DataError
from bns.core.images import HASH_DTYPE, ImageFormat
from bns.core.limits import MAX_CLASSES
from bns.data import choose_held_out, clean, open_dataset

CLASSES = 10
FORMAT = ImageFormat(channels=3, size=64)


def photos(count):
    """A label and a JPEG for each image; no two are alike."""
    rng = np.random.default_rng(0)
    for index in range(count):
        image = Image.fromarray(rng.integers(0, 256, (6, 8, 3), np.uint8)).resize((320, 240))
        image.save(stream := io.BytesIO(), "JPEG")
        yield index % CLASSES, stream.getvalue()


def digits(count, values=28 * 28):
    return np.random.default_rng(0).integers(0, 256, (count, values), np.uint8)


def write_folders(folder, count):
    for index, (label, content) in enumerate(photos(count)):
        (folder / str(label)).mkdir(exist_ok=True)
        (folder / f"{label}/{index}.jpg").write_bytes(content)
    return folder


def write_zip(folder, count):
    with zipfile.ZipFile(folder / "photos.zip", "w") as archive:
        for index, (label, content) in enumerate(photos(count)):
            archive.writestr(f"{label}/{index}.jpg", content)
    return folder / "photos.zip"


def write_manifest(folder, count):
    write_folders(folder, count)
    rows = "".join(f"{index}.jpg,{index % CLASSES}\n" for index in range(count))
    (folder / "labels.csv").write_text(f"path,label\n{rows}")
    return folder / "labels.csv"


def write_tar_gz(folder, count, kind="gztar"):
    (folder / "photos").mkdir()
    return shutil.make_archive(folder / "packed", kind, write_folders(folder / "photos", count))


def write_tar_xz(folder, count):
    return write_tar_gz(folder, count, "xztar")


def write_workbook(folder, count):
    import openpyxl

    book = openpyxl.Workbook()
    for row in [("id", "label"), *((index, index % CLASSES) for index in range(count))]:
        book.active.append(row)
    book.save(write_folders(folder, count) / "labels.xlsx")
    return folder / "labels.xlsx"


def write_jsonl(folder, count):
    rows = ({"file_name": f"{i % CLASSES}/{i}.jpg", "label": i % CLASSES} for i in range(count))
    (write_folders(folder, count) / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return folder


def write_idx(folder, count, side=28, content=None):
    labels = (np.arange(count) % CLASSES).astype(np.uint8).tobytes()
    content = digits(count).tobytes() if content is None else content
    (folder / "labels-idx1-ubyte").write_bytes(struct.pack(">II", 2049, count) + labels)
    header = struct.pack(">IIII", 2051, count, side, side)
    (folder / "images-idx3-ubyte").write_bytes(header + content)
    return folder


def write_cifar(folder, count):
    records = digits(count, 3073)
    records[:, 0] %= CLASSES
    records.tofile(folder / "data_batch_1.bin")
    return folder / "data_batch_1.bin"


def write_leaf(folder, count):
    user = {"x": (digits(count) / 255).round(4).tolist(), "y": [i % CLASSES for i in range(count)]}
    (folder / "leaf.json").write_text(json.dumps({"user_data": {"one": user}}))
    return folder / "leaf.json"


def write_parquet(folder, count):
    import pyarrow.parquet

    rows = [{"image": {"bytes": content}, "label": label} for label, content in photos(count)]
    table = pyarrow.Table.from_pylist(rows)
    pyarrow.parquet.write_table(table, folder / "photos.parquet", row_group_size=100)
    return folder


def past_pixels(folder):
    (folder / "a").mkdir()
    Image.new("1", (12_000, 12_000)).save(folder / "a/large.png")
    return folder


def past_classes(folder):
    rows = "".join(f"{index}.jpg,class {index}\n" for index in range(MAX_CLASSES + 1))
    (folder / "0.jpg").touch()
    (folder / "labels.csv").write_text(f"path,label\n{rows}")
    return folder / "labels.csv"


def past_zip(folder):
    with zipfile.ZipFile(folder / "large.zip", "w") as archive:
        for index in range(300):
            archive.writestr(f"a/{index}.jpg", b"")
            archive.filelist[-1].file_size = 2**30
    return folder / "large.zip"


def past_tar(folder):
    """300 files of 1 GiB each, all zeros."""
    member = tarfile.TarInfo("a/1.jpg")
    member.size = 2**30
    one = gzip.compress(member.tobuf()) + gzip.compress(bytes(2**24)) * 64
    (folder / "large.tar.gz").write_bytes(one * 300)
    return folder / "large.tar.gz"


def past_workbook(folder):
    with zipfile.ZipFile(folder / "large.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", bytes(300 * 2**20))
    return folder / "large.xlsx"


def past_parquet(folder):
    """One large value, which every row repeats."""
    import pyarrow.parquet

    image = pyarrow.DictionaryArray.from_arrays([0] * 5000, [bytes(2**20)])
    table = pyarrow.table({"image": image, "label": [0, 1] * 2500})
    pyarrow.parquet.write_table(table, folder / "large.parquet", dictionary_pagesize_limit=2**21)
    return folder


def past_images(folder):
    return write_idx(folder, 6_000_000, content=b"")


def past_file(folder):
    return write_idx(folder, 1_000, side=10_000, content=b"")


def past_loaded(folder):
    return write_idx(folder, 12_000, content=b"")


WRITERS = [
    *(write_folders, write_zip, write_tar_gz, write_tar_xz),
    *(write_manifest, write_workbook, write_jsonl),
    *(write_idx, write_cifar, write_leaf, write_parquet),
]
LIMITS = [
    *(past_pixels, past_classes, past_zip, past_tar, past_workbook, past_parquet),
    *(past_images, past_file, past_loaded),
]


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        2**20 if sys.platform == "darwin" else 2**10
    )


def read(path, image_format):
    """Reads as `learn` does. The memory is the growth of the process's peak."""
    start, before, refusal = time.perf_counter(), peak_megabytes(), None
    try:
        with open_dataset(path) as dataset:
            images = clean(dataset.parts["all"].load(image_format).images).images
        none = np.empty(0, HASH_DTYPE)
        choose_held_out(images, trained=none, held_out=none, seed=0)
    except DataError as error:
        refusal = str(error)
    cost = {"seconds": time.perf_counter() - start, "megabytes": peak_megabytes() - before}
    return cost, refusal


def apart(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure(write, *arguments):
    image_format = ImageFormat(3, 1024) if write is past_loaded else FORMAT
    with tempfile.TemporaryDirectory() as folder:
        # A child starts with its parent's peak, so the parent must not do the writing.
        cost, refusal = apart(read, apart(write, Path(folder), *arguments), image_format)
    if ("limit" in (refusal or "")) != (write in LIMITS) or (refusal and write in WRITERS):
        raise SystemExit(f"{write.__name__}: {refusal or 'no refusal'}")
    return cost


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=2000, help="the usual size")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()

    scaling = {}
    for write in WRITERS:
        usual, tenfold = (measure(write, arguments.images * times) for times in (1, 10))
        ratio = {key: tenfold[key] / usual[key] if usual[key] else None for key in usual}
        name = write.__name__.removeprefix("write_")
        scaling[name] = {"usual": usual, "tenfold": tenfold, "ratio": ratio}
    refusals = {write.__name__.removeprefix("past_"): measure(write) for write in LIMITS}

    if arguments.json:
        print(json.dumps({"images": arguments.images, "scaling": scaling, "refusals": refusals}))
        return
    print(f"{arguments.images:,} images, then ten times as many")
    for name, row in scaling.items():
        cells = (
            f"{row['usual'][key]:7.2f} -> {row['tenfold'][key]:7.2f} {key} ({ratio or 0:4.1f}x)"
            for key, ratio in row["ratio"].items()
        )
        print(f"{name:9}", *cells)
    print("Refusal past each limit")
    for name, cost in refusals.items():
        print(f"{name:9} {cost['seconds']:7.2f} seconds {cost['megabytes']:7.2f} megabytes")


if __name__ == "__main__":
    main()
