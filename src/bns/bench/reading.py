"""Reads the datasets that streams are cut from."""

import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from lzma import LZMAError
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bns.core.errors import DataError
from bns.core.events import Say
from bns.core.images import ImageFormat, Images
from bns.data import Data, Listing, class_order, clean, open_dataset, skipped_notes
from bns.data.files import reading
from bns.data.parts import part_mentioned
from bns.tasks.loading import training_part


@dataclass(frozen=True, eq=False)
class TaskImages:
    name: str
    train: Images
    """Those to be held out included."""
    test: Images

    def of_classes(self, classes: tuple[str, ...]) -> "TaskImages":
        train, test = (one.take(np.isin(one.labels, classes)) for one in (self.train, self.test))
        return TaskImages(", ".join(classes), train, test)


@dataclass(frozen=True)
class Reader:
    image_format: ImageFormat
    say: Say

    def whole(self, data: Data) -> Images:
        with open_dataset(data) as dataset:
            return self._load(training_part(dataset))

    def parts(self, path: Path) -> TaskImages:
        """Tested on `test`, or else on `val`. Every other part is for training."""
        with unpacked(path) as folder, open_dataset(folder) as dataset:
            for note in dataset.notes:
                self.say(note)
            parts = dict(dataset.parts)
            test = parts.pop("test", None) or parts.pop("val", None)
            if test is None or "train" not in parts:
                raise DataError(f"{path} needs a train part and a test part. Add the missing one.")
            train = Images.join(*map(self._load, parts.values()))
            return TaskImages(path.name, train, self._load(test))

    def classes(self, path: Path, *counts: int) -> tuple[TaskImages, tuple[str, ...]]:
        """A dataset that must have one of these numbers of classes, and those in label order."""
        images = self.parts(path)
        classes = class_order(images.train.labels)
        if len(classes) not in counts:
            raise DataError(
                f"{path} has {len(classes)} classes, and the stream needs "
                f"{' or '.join(map(str, counts))}. Name the right dataset with --data."
            )
        return images, classes

    def as_a_model_reads(self, images: Images) -> Images:
        """`Model` gets resized pixels, and orders and splits them by the hashes of those."""
        cleaned = clean(self.whole((images.pixels, images.labels)))
        for note in cleaned.notes:
            self.say(note)
        return cleaned.images

    def _load(self, listing: Listing) -> Images:
        loaded = listing.load(self.image_format)
        for note in skipped_notes(loaded.skipped):
            self.say(note)
        return loaded.images


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """A tar archive as a temporary folder, and anything else as it is."""
    if not path.name.endswith((".tar", ".tar.gz", ".tgz", ".tar.xz")):
        yield path
        return
    with TemporaryDirectory() as folder:
        with reading(path, tarfile.TarError, LZMAError), tarfile.open(path) as archive:
            archive.extractall(folder, filter="data")
        yield Path(folder)


def leaf_files(folder: Path) -> list[tuple[Path, Path]]:
    """Each LEAF training file with its test file, in file order."""
    files = [Path(name) for name in class_order(map(str, folder.rglob("[!.]*.json")))]
    train, test = (
        [f for f in files if (part_mentioned(f.name) or part_mentioned(f.parent.name)) == part]
        for part in ("train", "test")
    )
    if not train or len(train) != len(test):
        raise DataError(
            f"{folder} holds {len(train)} LEAF training files and {len(test)} test files. "
            "Name a folder with a test file for each training file."
        )
    return list(zip(train, test, strict=True))


def find_dataset(root: Path, *names: str) -> Path | None:
    """The first of these, as a folder or an archive, in a folder of several datasets."""
    paths = (root / f"{name}{suffix}" for name in names for suffix in ("", ".tar.xz", ".tar.gz"))
    return next(filter(Path.exists, paths), None)
