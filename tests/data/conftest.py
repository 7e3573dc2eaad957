import numpy as np
import pytest
from PIL import Image

from bns.core.images import ImageFormat
from bns.data import ReadOptions, open_dataset


@pytest.fixture
def write_images(tmp_path):
    """Writes a different picture under each name, and returns the folder."""
    rng = np.random.default_rng(0)

    def write(*names):
        root = tmp_path / "pets"
        for name in names:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(0, 256, (8, 8, 3), np.uint8)).save(root / name, "PNG")
        return root

    return write


@pytest.fixture(scope="session")
def load():
    def load(data, part="all", channels=3, size=8, **options):
        with open_dataset(data, ReadOptions(**options)) as dataset:
            return dataset.parts[part].load(ImageFormat(channels, size))

    return load


@pytest.fixture(scope="session")
def listed():
    """Each part's class counts, and the notes as one text."""

    def listed(data, **options):
        with open_dataset(data, ReadOptions(**options)) as dataset:
            counts = {part: listing.counts() for part, listing in dataset.parts.items()}
            return counts, " ".join(dataset.notes)

    return listed
