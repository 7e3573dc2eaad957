"""`bns demo`: three small tasks from scikit-learn's digits, and the commands that learn them."""

import shlex
from collections.abc import Callable
from itertools import chain, count
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

from bns.api import Model
from bns.cli.terminal import show
from bns.core.errors import BnsError

_NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_SMALL = ("--image-size", "16")


def unused_folder() -> Path:
    """An earlier demo's model may since have been taught the user's own tasks."""
    names = chain(["bns-demo"], (f"bns-demo-{number}" for number in count(2)))
    return next(path for path in map(Path, names) if not path.exists())


def run_demo(folder: Path, run: Callable[[list[str]], object]) -> None:
    def bns(*words: str | Path) -> None:
        command = [str(word) for word in words]
        show("", f"$ bns {shlex.join(command)}")
        run(command)

    _write_tasks(folder)
    model, alone, parity = folder / "model", folder / "alone", folder / "parity"
    show(f"Wrote three tasks under {folder}, each as one folder of images for each class.")
    bns("learn", model, folder / "digits", *_SMALL)
    bns("learn", model, parity, *_SMALL)
    bns("learn", model, folder / "thirds", *_SMALL)
    bns("inspect", model)
    bns("predict", model, *sorted(parity.glob("test/*/*.png"))[::200], "--task", "parity")
    bns("evaluate", model, parity, "--task", "parity")
    show("", "For comparison, the same small task in a model that knows nothing else:")
    bns("learn", alone, parity, *_SMALL)
    helped, unhelped = (Model(path).evaluate(parity, "parity") for path in (model, alone))
    show(
        "",
        f"On its {helped.images} test images, 'parity' scores {unhelped.accuracy:.1%} when learned "
        f"alone, and {helped.accuracy:.1%} when learned after 'digits'.",
        f"Now try your own: bns learn {shlex.quote(str(model))} FOLDER_OF_CLASS_FOLDERS",
    )


def _write_tasks(folder: Path) -> None:
    digits = load_digits()
    pixels = (digits.images * 255 / 16).astype(np.uint8)
    rows = np.random.default_rng(0).permutation(len(pixels))
    tasks = {
        "digits": (_NAMES, rows[:1100]),
        "parity": (("even", "odd") * 5, rows[1100:1140]),
        "thirds": (("low",) * 3 + ("middle",) * 4 + ("high",) * 3, rows[1140:1200]),
    }
    try:
        if folder.exists() and any(folder.iterdir()):
            raise BnsError(f"{folder} is not empty. Name a new folder, or none.")
        for task, (class_of, train) in tasks.items():
            for part, members in (("train", train), ("test", rows[1200:])):
                for row in members:
                    path = folder / task / part / class_of[digits.target[row]] / f"{row}.png"
                    path.parent.mkdir(parents=True, exist_ok=True)
                    Image.fromarray(pixels[row]).save(path)
    except OSError as error:
        raise BnsError(f"Cannot write to {folder}: {error.strerror}. Name another.") from error
