"""Tiny tasks that a network learns in a fraction of a second."""

from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

SIDE = 16
QUICK = {"network": "convnet", "image_size": SIDE, "effort": 0.1}


def pictures(classes, each=20, seed=0, side=SIDE):
    """Noise, with a bright band at a height that each class's first letter decides."""
    rng = np.random.default_rng(seed)
    labels = [name for name in classes for _ in range(each)]
    images = rng.integers(0, 90, (len(labels), side, side), np.uint8)
    for image, label in zip(images, labels, strict=True):
        top = ord(label[0]) % 4 * side // 4
        image[top : top + side // 4] += 160
    return images, labels


_digits = cache(load_digits)


def digits(classes, each=20, start=0):
    """Real handwriting, of which a few images teach less than many. Each class has over 170."""
    rows = np.concatenate([np.flatnonzero(_digits().target == c)[start:][:each] for c in classes])
    small = (Image.fromarray(image) for image in (_digits().images[rows] * 15).astype(np.uint8))
    images = np.stack([image.resize((SIDE, SIDE), Image.Resampling.BILINEAR) for image in small])
    return images, [str(label) for label in _digits().target[rows]]


def write_folders(folder, images, labels):
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / label / f"{index}.png")
    return folder


def files(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in Path(folder).rglob("*")
        if path.is_file()
    }


def answers(model, task):
    """The exact bytes of a task's probabilities on fixed images."""
    return model.predict(pictures("abcd", 2, seed=99)[0], task).probabilities.tobytes()


def weights(model):
    """All that the model stores but its records, which hold dates. Files are named by content."""
    return sorted(path.name for path in (model.path / "arrays").iterdir())
