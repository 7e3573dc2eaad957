"""Makes the table that the agent is trained on: many small tasks, and what each plan earned.

    python benchmarks/agent_table.py DATASETS TABLE NETWORK --lives 0 20

A life is a model that learns a few tasks, drawn by the life's number. For each task, every plan of
a list is trained, and scored on other training images of the same dataset. The best one is stored,
and is a source for the later tasks. No test image is read, and TABLE holds no image or feature.
DATASETS is as for `bns bench ctrl-long`, with `femnist`. A life with a row in TABLE is skipped.
"""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from unittest.mock import patch

import msgspec
import numpy as np

import bns
from bns.bench.run_log import append_lines
from bns.bench.streams import load_stream
from bns.bench.streams.reading import require_dataset
from bns.core.events import ignore
from bns.core.images import HASH_DTYPE, ImageFormat, Images
from bns.core.plan import Action, Plan
from bns.data import class_order, clean, open_dataset
from bns.inference.predictor import Predictor
from bns.options import Ablation
from bns.search.actions import Space
from bns.search.reward import SIZE_PRICE
from bns.search.search import Search
from bns.tasks import searching
from bns.tasks.choosing import Chosen
from bns.tasks.loading import training_part
from bns.tasks.posing import Posed

LETTERS = {"N": Action.NEW, "R": Action.REUSE, "S": Action.SHARE, "A": Action.SHARE_ADAPT}
PLANS = {
    "convnet": "RRRR SSSS RRRA AAAA SSRR SSNN NSSS RSSS",
    "mlp": "RRR SSS AAA SRR SNN NSS RSS",
    "alexnet": "RRRRR SSSSS RRRAA AAAAA SSRAA SSSNN",
}
"""A letter for each layer. The first two are also tried on a second source."""
DATASETS = {
    "convnet": ("mnist", "fashion-mnist", "cifar10", "cifar100", "eurosat", "femnist"),
    "mlp": ("mnist", "fashion-mnist", "femnist", "femnist"),
    "alexnet": ("cifar10", "cifar100", "cifar100", "eurosat"),
}
RELATIONS = ("same", "same", "shifted", "recoloured", "inverted", "related", "related", "other")
TASKS, VALIDATION = 6, 600
LARGE, TINY, ALIKE, GROWING = (range(start, start + 100) for start in (100, 200, 300, 400))
"""These lives have larger tasks; tiny ones that all vary the first; only more of the first; or
one small task and one large, for which only the first three plans are tried."""


class Tried(msgspec.Struct):
    source: str
    layers: str
    head: bool = False
    replays: bool = False
    cost: float = 0.0
    accuracy: float = 0.0
    added: float = 0.0
    """As a share of a network."""

    def plan(self, space: Space) -> Plan:
        return space.taking(self.source, map(LETTERS.get, self.layers), self.head, self.replays)

    def reward(self, thrift: float) -> float:
        return float(-np.log(self.cost) - thrift * SIZE_PRICE * self.added)


class Row(msgspec.Struct):
    network: str
    life: int
    dataset: str
    relation: str
    sources: dict[str, str]
    """Each one's dataset."""
    space: Space
    tried: list[Tried]


def read_table(file: Path) -> list[Row]:
    return msgspec.json.Decoder(Row).decode_lines(file.read_bytes()) if file.exists() else []


@cache
def training_images(root: Path, name: str, network: str) -> Images:
    image_format = ImageFormat(1, 28) if network == "mlp" else ImageFormat(3, 32)
    path = require_dataset(root, name, among=(name,))
    if name == "femnist":
        return Images.join(*(task.train for task in load_stream(name, path, network, ignore).tasks))
    with open_dataset(path) as dataset:
        images = clean(training_part(dataset).load(image_format).images).images
    # EuroSAT has no test part, and the CTrL streams test on every fifth image.
    return images.take(np.arange(len(images)) % 5 > 0) if name == "eurosat" else images


@dataclass(frozen=True)
class Draw:
    dataset: str
    classes: tuple[str, ...]
    relation: str = "first"
    shift: int = 0
    colour: tuple[int, ...] = (0, 0, 0)
    inverted: bool = False

    def render(self, images: Images) -> tuple[np.ndarray, np.ndarray]:
        pixels = 255 - images.pixels if self.inverted else images.pixels
        pixels = pixels + (255 - pixels) * np.uint8(self.colour)[: pixels.shape[1], None, None]
        return pixels, ((images.targets(self.classes) + self.shift) % len(self.classes)).astype(str)


class Life:
    def __init__(self, root: Path, network: str, number: int) -> None:
        self.root, self.network, self.number = root, network, number
        self.rng = np.random.default_rng([number, *network.encode()])
        self.draws: list[Draw] = []
        self.rows: list[Row] = []
        self.used = np.empty(0, HASH_DTYPE)

    def live(self, folder: Path) -> Iterator[Row]:
        model, effort = bns.Model(folder), float(self.rng.choice([0.3, 0.3, 0.3, 0.5, 0.5, 1]))
        with patch.object(searching, "choose", self.search):
            for number in range(2 if self.number in GROWING else TASKS):
                self.draws.append(self.draw())
                images = self.deal(self.size(number, effort))
                quiet = {"advise": False, "ablation": Ablation(estimate=False)}
                model.learn(images, str(number), network=self.network, effort=effort, **quiet)
                yield from self.rows
                self.rows.clear()

    def size(self, number: int, effort: float) -> int:
        """Each plan costs a training, so most tasks are small. A first task has one plan."""
        least, most = (300, 4000) if number == 0 else (40, 300 / effort)
        if self.network != "convnet" and number:
            least, most = 100, (900 if self.network == "mlp" else 300) / effort
        if self.number in GROWING:
            least, most = (1200, 4000) if number else (200, 1000)
        elif self.number in ALIKE:
            least, most = 100 / effort, 400 / effort
        elif self.number in TINY:
            least, most = (40, 120) if number else (1500, 4000)
        elif self.number in LARGE and number:
            least, most = 250 / effort, (2400 if self.network == "mlp" else 900) / effort
        return int(np.exp(self.rng.uniform(np.log(least), np.log(most))))

    def draw(self) -> Draw:
        rng, relation = self.rng, str(self.rng.choice(RELATIONS)) if self.draws else "first"
        old = self.draws[rng.choice([0, rng.integers(len(self.draws))])] if self.draws else None
        if old and self.number in ALIKE:
            relation = "same"
        if old and self.number in TINY:
            old, relation = self.draws[0], str(rng.choice(["recoloured", "inverted", "shifted"]))
        if old and relation not in ("related", "other"):
            changes = {
                "shifted": {"shift": old.shift + 1},
                "recoloured": {"colour": tuple(rng.permutation([1, 0, 0]))},
                "inverted": {"inverted": not old.inverted},
            }
            if relation == "recoloured" and self.network == "mlp":  # It sees grey.
                relation = "same"
            return replace(old, relation=relation, **changes.get(relation, {}))
        name = old.dataset if relation == "related" else str(rng.choice(DATASETS[self.network]))
        names = class_order(training_images(self.root, name, self.network).labels)
        count = rng.choice([20, 40, 62] if name == "femnist" else [2, 3, 5, 5, 10])
        count = rng.choice([2, 2, 5]) if self.network == "alexnet" else count
        classes = tuple(rng.permutation(names)[:count].tolist())
        tinted = self.network == "convnet" and "mnist" in name and rng.random() < 0.3
        return Draw(name, classes, relation, colour=(int(tinted), 0, 0))

    def deal(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """A task's images. The validation images are those that no task of the life may have."""
        draw = self.draws[-1]
        images = training_images(self.root, draw.dataset, self.network)
        wanted_N = np.isin(images.labels, draw.classes)
        aside_N = np.arange(len(images)) % 4 == self.number % 4
        self.validation = draw.render(images.take(np.flatnonzero(wanted_N & aside_N)[:VALIDATION]))
        each, rows = max(4, size // len(draw.classes)), []
        for name in draw.classes:
            order = self.rng.permutation(np.flatnonzero((images.labels == name) & ~aside_N))
            used_M = np.isin(images.hashes[order], self.used)
            # Some are left for later tasks, since a source does too well on its own images.
            count = max(4, min(each, (~used_M).sum() * 3 // 5))
            rows += [*order[used_M.argsort(stable=True)][:count]]
        self.used = np.append(self.used, images.hashes[rows])
        return draw.render(images.take(np.array(rows)))

    def search(self, search: Search, posed: Posed, *_: object) -> Chosen:
        tried = list(self.plans(posed.space))
        search.run([one.plan(posed.space) for one in tried], posed.schedule)
        trainer, (pixels, labels) = search.executor.trainer, self.validation
        for one, result in zip(tried, search.finalists, strict=True):
            route, fresh = result.outcome.route, result.outcome.fresh
            lookup = lambda digest, fresh=fresh: fresh.get(digest) or trainer.lookup(digest)  # noqa: E731
            logits_NC = Predictor(trainer.device).logits(route, lookup, pixels)
            targets_N = np.array([route.head.classes.index(label) for label in labels])
            one.cost = round(trainer.data.objective.level(logits_NC, targets_N), 5)
            one.accuracy = round(float(np.mean(logits_NC.argmax(1) == targets_N)), 4)
            one.added = round(result.outcome.added / trainer.backbone.parameters, 4)
        if posed.space.state:
            draw = self.draws[-1]
            sources = {name: self.draws[int(name)].dataset for name in posed.space.state}
            facts = self.network, self.number, draw.dataset, draw.relation, sources
            self.rows.append(Row(*facts, posed.space, tried))
        return Chosen(search.finalists[np.argmax([one.reward(thrift=1) for one in tried])], "")

    def plans(self, space: Space) -> Iterator[Tried]:
        usual = PLANS[self.network].split()[: 3 if self.number in GROWING else None]
        yield Tried("", "N" * len(usual[0]))
        ranked = sorted(space.state, key=lambda name: space.state[name].probes[-1])
        for name in ranked[:1]:
            alike = space.is_alike(name)
            # A new first layer can make a head fit that seemed not to.
            yield from (Tried(name, one, alike or one[:2] in ("NS", "RS")) for one in usual)
            if name in space.lenders:
                yield from (Tried(name, usual[k], True, True) for k in (0, 2))
        for name in self.rng.permutation(ranked[1:3])[:1].tolist():
            yield Tried(name, usual[0], space.is_alike(name), name in space.lenders)
            yield Tried(name, usual[1], space.is_alike(name))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", type=Path)
    parser.add_argument("table", type=Path)
    parser.add_argument("network", choices=PLANS)
    parser.add_argument("--lives", type=int, nargs=2, required=True, metavar=("FIRST", "STOP"))
    asked = parser.parse_args()
    done = {row.life for row in read_table(asked.table) if row.network == asked.network}
    for number in sorted({*range(*asked.lives)} - done):
        with tempfile.TemporaryDirectory() as folder:
            for row in Life(asked.datasets, asked.network, number).live(Path(folder) / "model"):
                append_lines(asked.table, [msgspec.json.encode(row)])


if __name__ == "__main__":
    main()
