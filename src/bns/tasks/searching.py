"""Reads a new task's images for one backbone, and finds its best network on that."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from bns.cluster.learning import Workforce
from bns.core.errors import BnsError
from bns.core.events import Context
from bns.core.label_sets import counts
from bns.core.plan import Source
from bns.core.records import Settings, Task
from bns.core.route import Digest
from bns.core.seeds import derive_seed
from bns.data import Dataset
from bns.networks.backbone import Backbone
from bns.networks.encoder import load_encoder
from bns.options import Request
from bns.search import state
from bns.search.policy import Policy
from bns.search.reward import Result
from bns.search.search import Search
from bns.search.trial import TaskData, Trial
from bns.store import Change
from bns.store.replay import SplitIndex
from bns.tasks import posing, publish
from bns.tasks.choosing import choose
from bns.tasks.loading import Loaded, expected_split, load_task, require_two_classes, training_part
from bns.tasks.repository import Repository, as_source, trainers
from bns.training.budget import Budget, time_steps
from bns.training.hardware import seeded
from bns.training.objective import Floats, Objective


@dataclass(frozen=True, eq=False)
class Found:
    """A finished search, with all that storing its winner takes."""

    winner: Result
    why: str
    search: Search
    loaded: Loaded
    packs: tuple[Digest, ...]
    embedding_F: Floats
    settings: Settings
    """The model's, with the backbone's pretrained layers."""


@dataclass(frozen=True, eq=False)
class NewTask:
    name: str
    dataset: Dataset
    allowed_sources: tuple[str, ...] | None
    change: Change
    settings: Settings
    repository: Repository
    policy: Policy
    workforce: Workforce

    def search(
        self,
        backbone: Backbone,
        asked: Request,
        context: Context,
        encoder_folder: Path | None = None,
    ) -> Found:
        dataset, change, repository = self.dataset, self.change, self.repository
        architecture, budget = backbone.architecture, _budget(dataset, backbone, asked, context)
        context.begin("loading pretrained weights")
        encoder = None if backbone.encoder else load_encoder(encoder_folder)
        settings = backbone.provide(self.settings, change.put, asked.network_name)

        loaded, classes = load_images(dataset, backbone, repository.indexes(), asked, context)
        objective = Objective.of(classes, loaded.train.labels, multi_label=dataset.multi_label)
        data, rows = TaskData(loaded.train, loaded.held_out, objective), len(loaded.train)
        budget = _require_time(replace(budget, held_out=len(data.held_out)), backbone, rows, asked)

        context.begin("comparing with earlier tasks")
        base = settings.sources(architecture)
        offered = _worth_trying(repository.on(architecture, self.allowed_sources), classes, base)
        if not backbone.cheap and budget.spare(answered=rows * (2 + len(offered[:4]))) < 0:
            offered = []  # Probing them would take the time of the one plan that fits.
        data, packs = publish.store_images(change, data, backbone, loaded.given)
        trainer = self.workforce.trainer(data, architecture, repository.lookup, context.device)
        trainer.kept = change.features(packs)
        trainer.on_reading = context.reporter("running the network")
        if encoder:
            embedding_F = state.task_embedding(encoder, data.held_out, context.device)
        else:
            embedding_F = trainer.features(base[0].layers, publish.LANDMARKS).mean(0).cpu().numpy()
        full = Trial(
            materials=data.materials(architecture, base),
            recipe=backbone.recipe(rows, asked.effort),
            rows=rows,
            seed=derive_seed(asked.seed, loaded.given.fingerprint()),
            tries_flips=backbone.cheap,
        )
        embeddings = repository.each(offered, repository.replay.embedding)
        related = state.shortlist(embedding_F, embeddings, asked.ablation.similarity)
        pose = posing.pose_in_paper_mode if settings.mode == "paper" else posing.pose
        posed = pose(trainer, full, related, repository, asked, context.say)

        executor, known = self.workforce.executor(trainer, change.journal), posed.space.state
        search = Search(
            executor, posed.reward, posed.full, context.listener, self.name, known, budget
        )
        chosen = choose(search, posed, self.policy, asked)
        return Found(chosen.winner, chosen.why, search, loaded, packs, embedding_F, settings)


def load_images(
    dataset: Dataset, backbone: Backbone, others: list[SplitIndex], asked: Request, context: Context
) -> tuple[Loaded, tuple[str, ...]]:
    context.begin("reading images")
    window = training_part(dataset).survey().window
    if window.low is not None:
        low, high = window.low, window.high
        context.say(f"The images use few of their values: {low:g} will be black, {high:g} white.")
    image_format = replace(backbone.architecture.image_format, window=window)
    folds = bool(backbone.reads)
    loaded = load_task(
        dataset, image_format, others, asked.seed, context.say, cross_validates=folds
    )
    return loaded, require_two_classes(
        counts(loaded.index.labels, dataset.multi_label), dataset.name
    )


def _worth_trying(
    tasks: dict[str, Task], classes: Sequence[str], base: Sequence[Source]
) -> list[str]:
    """Those that stand for a trunk, or have head rows for these classes. The latest comes last."""
    trainer_of, given = trainers(tasks.values()), {source.layers for source in base}
    sources = [as_source(task) for task in tasks.values()]
    found = [
        source.name
        for source in sources
        if (trainer_of[source.layers] == source.name and source.layers not in given)
        or (source.head and not set(classes).isdisjoint(source.head.classes))
    ]
    return sorted(found, key=lambda name: name == trainer_of[sources[-1].layers])


def _budget(dataset: Dataset, backbone: Backbone, asked: Request, context: Context) -> Budget:
    """Timed on random weights, so that a refusal need not wait for the images."""
    if asked.budget is None:
        return Budget()
    rows, held_out = expected_split(dataset, bool(backbone.reads))
    recipe = backbone.recipe(rows, asked.effort)
    with seeded(0):
        x = torch.rand(recipe.batch, *backbone.blank_image().shape[1:]).to(context.device)
        speeds = time_steps(
            torch.nn.Sequential(*backbone.stages()), backbone.locked_depth, x, recipe
        )
    return _require_time(Budget(asked.deadline, *speeds, held_out), backbone, rows, asked)


def _require_time(budget: Budget, backbone: Backbone, rows: int, asked: Request) -> Budget:
    """The least that is worth storing is a fifth of a training, or else a head on frozen layers."""
    epochs = math.ceil(backbone.recipe(rows, asked.effort).epochs / 5)
    spare = (
        budget.spare(1, trained=epochs * rows) if backbone.cheap else budget.spare(1, answered=rows)
    )
    if spare < 0:
        raise BnsError(
            f"--budget cannot cover one training on {rows:,} images: it is about "
            f"{math.ceil(-spare):,} s short. Give more time, or a smaller --image-size."
        )
    return budget
