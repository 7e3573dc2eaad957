"""The streams by name, and the loading of one of those or of a user's own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from bns.bench.streams import ctrl
from bns.bench.streams.downloads import CIFAR_10, CIFAR_100, MNIST, Download
from bns.bench.streams.federated import fceleba, femnist
from bns.bench.streams.mixed import mixed
from bns.bench.streams.reading import Reader, TaskImages
from bns.core.errors import BnsError, DataError
from bns.core.events import Listener, Note, Progress
from bns.core.route import Architecture
from bns.data import Survey, class_order, open_dataset
from bns.data.files import existing
from bns.networks.backbone import choose_architecture
from bns.networks.small import SMALL_NETWORKS
from bns.tasks.loading import require_two_classes, training_part

Cut = Callable[[Path, Reader], list[TaskImages]]
"""Cuts a dataset into tasks."""


@dataclass(frozen=True, eq=False)
class Stream:
    architecture: Architecture
    tasks: list[TaskImages]


@dataclass(frozen=True)
class StreamSpec:
    network: str
    survey: Survey
    cut: Cut
    download: Download | None = None


def _by_label(tasks: int, each: int, *counts: int) -> Cut:
    def cut(path: Path, reader: Reader) -> list[TaskImages]:
        images, classes = reader.classes(path, tasks * each, *counts)
        return [images.of_classes(classes[t * each : (t + 1) * each]) for t in range(tasks)]

    return cut


_GREY, _COLOUR = Survey(grey=True, side=28), Survey(grey=False, side=32)
STREAMS = {
    "mnist-5": StreamSpec("mlp", _GREY, _by_label(5, 2), MNIST),
    "mnist-2": StreamSpec("mlp", _GREY, _by_label(2, 5), MNIST),
    "cifar10-5": StreamSpec("alexnet", _COLOUR, _by_label(5, 2), CIFAR_10),
    "cifar10-2": StreamSpec("alexnet", _COLOUR, _by_label(2, 5), CIFAR_10),
    "cifar100-50": StreamSpec("alexnet", _COLOUR, _by_label(50, 2), CIFAR_100),
    "cifar100-10": StreamSpec("alexnet", _COLOUR, _by_label(10, 10), CIFAR_100),
    "cifar100-first10": StreamSpec("alexnet", _COLOUR, _by_label(10, 2, 100), CIFAR_100),
    "femnist": StreamSpec("mlp", _GREY, femnist),
    "fceleba": StreamSpec("alexnet", _COLOUR, fceleba),
    "mixed": StreamSpec("convnet", _COLOUR, mixed),
    **{
        f"ctrl-{name}": StreamSpec("convnet", _COLOUR, partial(ctrl.short, draws))
        for name, draws in ctrl.SHORT.items()
    },
    "ctrl-long": StreamSpec("convnet", _COLOUR, ctrl.long),
}


def load_stream(name: str, data: Path | None, network: str | None, listener: Listener) -> Stream:
    """`name` is one of `STREAMS`, or a folder with a task in each subfolder."""
    if network not in (None, *SMALL_NETWORKS):
        raise BnsError(f"The baselines run on {', '.join(SMALL_NETWORKS)}. Choose one of those.")
    if name not in STREAMS:
        spec, path = _own(Path(name), data), Path(name)
    elif (spec := STREAMS[name]).download and data is None:
        path = spec.download.fetch(listener)
    elif data is None:
        raise DataError(f"The images of {name} cannot be downloaded. Name your copy with --data.")
    else:
        path = existing(data)
    listener(Progress("reading images"))
    architecture = choose_architecture(spec.survey, network or spec.network, None, "paper")
    reader = Reader(architecture.image_format, lambda text: listener(Note(text)))
    tasks = [replace(t, train=reader.as_a_model_reads(t.train)) for t in spec.cut(path, reader)]
    for task in tasks:
        require_two_classes(task.train.labels, f"The task {task.name!r}")
        if not len(task.test):
            raise DataError(f"The task {task.name!r} has no test images. Add some to {path}.")
    return Stream(architecture, tasks)


def _own(folder: Path, data: Path | None) -> StreamSpec:
    names = class_order(path.name for path in folder.glob("[!.]*") if path.is_dir())
    if not names:
        raise DataError(
            f"There is no stream {str(folder)!r}. Choose {', '.join(STREAMS)}, "
            "or a folder with one task in each subfolder."
        )
    if data is not None:
        raise DataError(f"{folder} holds its own images. Leave out --data.")
    surveys = []
    for name in names:
        with open_dataset(folder / name) as dataset:
            surveys.append(training_part(dataset).survey())
    survey = Survey(all(one.grey for one in surveys), max(one.side for one in surveys))
    return StreamSpec(
        "convnet", survey, lambda path, reader: [reader.parts(path / n) for n in names]
    )
