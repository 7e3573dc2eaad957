"""Measures familiarity, thresholds, audit, suggest, multi-label tasks and heat maps on photos.

    python benchmarks/answers.py PART PHOTOS WORK [--tasks a,b] [--draws N] [--source FOLDER]

PHOTOS holds the tasks of docs/measurements.md, as NAME/{train,test}/CLASS/FILE. WORK keeps the
models and the network's outputs, so each photo goes through the network once. Only the timing
of `multi-label` and the gradients of `explain` do without.
 `audit` needs cleanlab. `--source` is a checkout of the coffee
leaves for `multi-label`, and for `explain` a folder with the tiles' masks and the steel's boxes.
"""

import argparse
import csv
import random
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from network_cache import cached_network
from photo_sets import tile_numbers
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bns
from bns.core.images import FULL_RANGE, ImageFormat
from bns.data import stream_images

LARGE = "aerial,cells,coffee,mri,steel,tiles,trash"
STRESSES = ["miner", "rust", "phoma", "cercospora"]
Photos = Sequence[tuple[Path, str]]


def photos_in(folder: Path) -> Photos:
    return [(file, file.parent.name) for file in sorted(folder.glob("*/*"))]


@cache
def pixels_of(file: Path) -> np.ndarray:
    """As the network gets them, so that many draws decode a photo once."""
    return next(stream_images(file, ImageFormat(3, 224, FULL_RANGE))).pixels[0]


def as_data(photos: Photos) -> tuple[list[np.ndarray], list[str]]:
    return [pixels_of(file) for file, _ in photos], [label for _, label in photos]


def learned(at: argparse.Namespace, tasks: Sequence[str]) -> bns.Model:
    """One model that has these tasks, each learned as if it were alone."""
    model = bns.Model(at.work / "model")
    for task in tasks:
        if not model.path.exists() or task not in [one.task for one in model.history()]:
            model.learn(at.photos / task / "train", task, sources=[], advise=False)
    return model


@contextmanager
def fresh(at: argparse.Namespace) -> Iterator[bns.Model]:
    with tempfile.TemporaryDirectory(dir=at.work) as folder:
        yield bns.Model(folder)


def unknown(at: argparse.Namespace) -> None:
    """Every task is shown the test photos of all."""
    tasks = (at.tasks or f"{LARGE},ants,blood-a,blood-b,blood-c").split(",")
    model = learned(at, tasks)
    noise = np.random.default_rng(0).integers(0, 8, (224, 224, 3), np.uint8)
    shown = {task: as_data(photos_in(at.photos / task / "test"))[0] for task in tasks}
    shown["blank"] = [noise, *(np.full_like(noise, grey) for grey in (0, 64, 128, 192, 255))]
    rejected = {}
    for name, images in shown.items():
        for task, answers in model.predict(images, "all", unknown=True).items():
            rejected[task, name] = answers.labels.count(None) / len(images)
    rows = [
        (rejected[t, t], np.mean([rejected[t, o] for o in tasks if o != t]), rejected[t, "blank"])
        for t in tasks
    ]
    table("own photos, other tasks' photos, blank frames: without a label", tasks, rows)


def threshold(at: argparse.Namespace) -> None:
    """Each draw deals the task's photos anew, with a tile's exposures on one side."""
    for task in (at.tasks or "cells,tiles").split(","):
        files = [f for part in ("train", "test") for f, _ in photos_in(at.photos / task / part)]
        subject = dict(zip(files, range(len(files)), strict=True))
        if task == "tiles":
            by_name = tile_numbers([Path(*file.parts[-2:]) for file in files])
            subject = {file: by_name[Path(*file.parts[-2:])] for file in files}
        rows = []
        for draw in range(at.draws or 10):
            sides: tuple[list, list] = [], []
            for file in files:
                label = "sound" if file.parent.name in ("sound", "MT_Free") else "faulty"
                sides[random.Random(f"{draw} {subject[file]}").random() < 0.5].append((file, label))
            with fresh(at) as model:
                model.learn(as_data(sides[0]), task)
                (point,) = model.threshold(recall={"faulty": 0.95}).points
                tested = model.evaluate(as_data(sides[1]))
            recall, alarms = tested.recall("faulty"), 1 - tested.recall("sound")
            rows.append((recall >= 0.95, recall, alarms, point.false_alarms, point.promised))
        title = f"{task}: reached, recall, false alarms, those foretold, promised"
        table(title, [f"draw {draw}" for draw in range(len(rows))], rows)


def audit(at: argparse.Namespace) -> None:
    """cleanlab ranks, in its two ways, by a cross-validated probe of the same features."""
    from cleanlab.rank import get_label_quality_scores

    tasks, rows = (at.tasks or LARGE).split(","), []
    for task in tasks:
        images, truth = as_data(photos_in(at.photos / task / "train"))
        classes, found = sorted({*truth}), []
        for draw in range(at.draws or 2):
            rng, labels = random.Random(f"{task} {draw}"), list(truth)
            wrong = rng.sample(range(len(labels)), len(labels) // 20)
            for row in wrong:
                labels[row] = rng.choice([name for name in classes if name != truth[row]])
            with fresh(at) as model:
                model.learn((images, labels), task)
                orders = [[int(one.path[7:-1]) for one in model.audit((images, labels))]]
                features = model.embed(images).vectors
            targets = np.searchsorted(classes, labels)
            for penalty in 1, 0.01:
                probe = make_pipeline(StandardScaler(), LogisticRegression(C=penalty, max_iter=500))
                guesses = cross_val_predict(probe, features, targets, method="predict_proba")
                for method in "self_confidence", "normalized_margin":
                    quality = get_label_quality_scores(targets, guesses, method=method)
                    orders.append(np.argsort(quality))
            found.append([np.isin(wrong, order[: len(labels) // 10]).mean() for order in orders])
        rows.append(np.mean(found, 0))
    table("bns; cleanlab by confidence and by margin at C = 1, and at C = 0.01", tasks, rows)


def suggest(at: argparse.Namespace) -> None:
    """From three photos a class, 60 more of the training photos, in three rounds of 20."""
    tasks, rows = (at.tasks or LARGE.replace("steel,", "")).split(","), []
    for task in tasks:
        pool, test = (photos_in(at.photos / task / part) for part in ("train", "test"))
        scores = []
        for draw in range(at.draws or 3):
            order = random.Random(f"{draw} {task}").sample(pool, len(pool))
            classes = sorted({label for _, label in order})
            first = [p for name in classes for p in [p for p in order if p[1] == name][:3]]
            rest = [photo for photo in order if photo not in first]
            arms = label_in_rounds(at, first, rest), rest[:60]
            scores.append([accuracy(at, first + more, test) for more in arms])
            print(task, draw, *(f"{score:.1%}" for score in scores[-1]), flush=True)
        rows.append(np.mean(scores, 0))
    table("accuracy: by suggest, and at random", tasks, rows)


def label_in_rounds(at: argparse.Namespace, first: list, rest: list) -> list:
    more: list = []
    for _ in range(3):
        left = [photo for photo in rest if photo not in more]
        with fresh(at) as model:
            model.learn(as_data(first + more), "task")
            more += [left[int(one.path[7:-1])] for one in model.suggest(as_data(left)[0], count=20)]
    return more


def accuracy(at: argparse.Namespace, train: Photos, test: Photos) -> float:
    with fresh(at) as model:
        model.learn(as_data(train), "task")
        images, labels = as_data(test)
        return float(np.mean(np.array(model.predict(images).labels) == labels))


def multi_label(at: argparse.Namespace) -> None:
    with next(at.source.rglob("dataset.csv")).open() as file:
        flags = {row["id"]: [row[name] == "1" for name in STRESSES] for row in csv.DictReader(file)}
    train, test = ([f for f, _ in photos_in(at.photos / "coffee" / p)] for p in ("train", "test"))
    has_NC, truth_NC = (np.array([flags[f.stem] for f in files]) for files in (train, test))
    labels = {name: np.where(has_NC[:, c], "yes", "no") for c, name in enumerate(STRESSES)}
    labels["all four"] = [[*np.compress(has_C, STRESSES)] for has_C in has_NC]
    seconds = {}
    with fresh(at) as model:
        for task, its in labels.items():
            start = time.process_time()
            model.learn((train, its), task, sources=[], advise=False)
            seconds[task] = time.process_time() - start
        with cached_network(at.work / "outputs"):
            answers = model.predict(test, "all")
    together = answers.pop("all four")
    rows = [
        (
            average_precision_score(has_N, together.probabilities[:, together.classes.index(name)]),
            average_precision_score(has_N, answers[name].probabilities[:, 1]),
        )
        for name, has_N in zip(STRESSES, truth_NC.T, strict=True)
    ]
    table("average precision: as one task, and as a task each", STRESSES, rows)
    print(f"CPU seconds: {seconds.pop('all four'):.0f}, and {sum(seconds.values()):.0f}")


def explain(at: argparse.Namespace) -> None:
    """On up to 100 right answers to photos with a defect. A random peak hits by its area."""
    tasks, rows = (at.tasks or "tiles,steel").split(","), []
    for task in tasks:
        photos = [p for p in photos_in(at.photos / task / "test") if p[1] != "MT_Free"]
        with cached_network(at.work / "outputs"):
            model = learned(at, [task])
            answers = model.predict(as_data(photos)[0], task).labels
        right = [photo for photo, answer in zip(photos, answers, strict=True) if photo[1] == answer]
        print(f"{task}: {len(right)} right answers among {len(photos)} photos")
        hits, right = [], right[:: 1 + (len(right) - 1) // 100]
        for (file, _), one in zip(right, model.explain(as_data(right)[0], task), strict=True):
            defect = defect_in(file, at.source)
            peak = np.array(np.unravel_index(one.heat.argmax(), one.heat.shape)) + 0.5
            hits.append(
                (defect[*(peak / one.heat.shape * defect.shape).astype(int)], defect.mean())
            )
        rows.append(np.mean(hits, 0))
    table("the heat map's peak on the defect, and a random one", tasks, rows)


def defect_in(photo: Path, source: Path) -> np.ndarray:
    """From a mask or a PASCAL VOC file of the photo's name."""
    if mask := next(source.rglob(f"{photo.stem}.png"), None):
        return np.asarray(Image.open(mask).convert("L")) > 127
    defect = np.zeros(Image.open(photo).size[::-1], bool)
    for box in ElementTree.parse(next(source.rglob(f"{photo.stem}.xml"))).iter("bndbox"):
        left, top, right, bottom = (int(box.findtext(k)) for k in ("xmin", "ymin", "xmax", "ymax"))
        defect[top - 1 : bottom, left - 1 : right] = True
    return defect


def table(title: str, names: Sequence[str], rows: Sequence[Sequence[float]]) -> None:
    print(title)
    for name, row in zip([*names, "mean"], [*rows, np.mean(rows, 0)], strict=True):
        print(f"  {name:12}", *(f"{value:7.1%}" for value in row), flush=True)


def main() -> None:
    parts: dict[str, Callable[[argparse.Namespace], None]] = {
        part.__name__.replace("_", "-"): part
        for part in (unknown, threshold, audit, suggest, multi_label, explain)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    for name in "photos", "work", "--source":
        parser.add_argument(name, type=Path)
    parser.add_argument("--tasks")
    parser.add_argument("--draws", type=int)
    at = parser.parse_args()
    at.work.mkdir(parents=True, exist_ok=True)
    if at.part in ("multi-label", "explain"):
        return parts[at.part](at)
    with cached_network(at.work / "outputs"):
        parts[at.part](at)


if __name__ == "__main__":
    main()
