"""`learn`: one more task."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from bns.cluster.learning import Workforce, open_workforce
from bns.core.arrays import name_weights
from bns.core.errors import BnsError, DamagedFileError, ModelError
from bns.core.events import Context
from bns.core.label_sets import counts
from bns.core.plan import Source
from bns.core.records import Origin, Settings, Task, Version
from bns.core.route import Digest
from bns.core.seeds import derive_seed
from bns.data import Dataset
from bns.networks.backbone import Backbone, backbone_of, choose_architecture
from bns.networks.encoder import load_encoder
from bns.networks.state import arrays_of, assign
from bns.options import Request, check_mode, new_name, normalise
from bns.results import Learned, Preview
from bns.search import paper, state
from bns.search.policy import Policy, new_policy, shipped_policy
from bns.search.reward import Result
from bns.search.search import Search
from bns.search.trial import TaskData, Trial
from bns.store import Change, Snapshot
from bns.store.replay import SplitIndex, save_replay
from bns.tasks import posing, publish
from bns.tasks.choosing import choose
from bns.tasks.loading import Loaded, load_task, require_two_classes, training_part
from bns.tasks.refresh import Refresh
from bns.tasks.repository import Repository, as_source, trainers
from bns.training.budget import Budget, time_steps
from bns.training.hardware import seeded
from bns.training.objective import Objective


def preview(
    snapshot: Snapshot | None, dataset: Dataset, asked: Request, context: Context
) -> Preview:
    name = _free_name(snapshot, asked, dataset) if asked.task or dataset.name else None
    backbone = _choose_backbone(snapshot, dataset, asked, context)
    others = Repository(snapshot, context.say).indexes() if snapshot else []
    loaded, classes = _load(dataset, backbone, others, asked, context)
    training, held_out = (
        counts(side.labels, dataset.multi_label) for side in (loaded.train, loaded.held_out)
    )
    return Preview(
        task=name,
        network=backbone.architecture.network,
        image_size=backbone.architecture.size,
        images=loaded.read,
        classes=classes,
        multi_label=dataset.multi_label,
        training={name: training[name] for name in classes},
        held_out={name: held_out[name] for name in classes},
        skipped={image.name: image.reason for image in loaded.skipped},
        notes=tuple(context.notes),
    )


def learn(
    change: Change, dataset: Dataset, asked: Request, encoder_folder: Path | None, context: Context
) -> Learned:
    with open_workforce(asked.ray, context) as workforce:
        return _learn(change, dataset, asked, encoder_folder, workforce, context)


def _learn(
    change: Change,
    dataset: Dataset,
    asked: Request,
    encoder_folder: Path | None,
    workforce: Workforce,
    context: Context,
) -> Learned:
    # Prepare. Whatever can be refused is refused before any image is read.
    name, repository = _free_name(change, asked, dataset), Repository(change, context.say)
    allowed = _allowed_sources(change, asked.sources)
    backbone = _choose_backbone(change, dataset, asked, context)
    architecture, budget = backbone.architecture, _budget(dataset, backbone, asked, context)
    context.begin("loading pretrained weights")
    encoder = None if backbone.encoder else load_encoder(encoder_folder)
    settings = replace(change.settings, mode=check_mode(asked, change.settings, change.names))
    settings = backbone.provide(settings, change.put, asked.network_name)

    loaded, classes = _load(dataset, backbone, repository.indexes(), asked, context)
    window = training_part(dataset).survey().window
    objective = Objective.of(classes, loaded.train.labels, multi_label=dataset.multi_label)
    data = TaskData(loaded.train, loaded.held_out, objective)
    budget = _require_time(
        replace(budget, held_out=len(data.held_out)), backbone, len(data.train), asked
    )

    context.begin("comparing with earlier tasks")
    base = settings.sources(architecture)
    offered = _worth_trying(repository.on(architecture, allowed), classes, base)
    if not backbone.cheap and budget.spare(answered=len(data.train) * (2 + len(offered[:4]))) < 0:
        offered = []  # Probing them would take the time of the one plan that fits.
    packs = publish.store_images(change, data, backbone, loaded.given)
    trainer = workforce.trainer(data, architecture, repository.lookup, context.device)
    trainer.kept = change.features(packs)
    trainer.on_reading = context.reporter("running the network")
    if encoder:
        embedding_F = state.task_embedding(encoder, data.held_out, context.device)
    else:
        embedding_F = trainer.features(base[0].layers, publish.LANDMARKS).mean(0).cpu().numpy()
    full = Trial(
        materials=data.materials(architecture, base),
        recipe=backbone.recipe(len(data.train), asked.effort),
        rows=len(data.train),
        seed=derive_seed(asked.seed, loaded.given.fingerprint()),
        tries_flips=backbone.cheap,
    )
    embeddings = repository.each(offered, repository.replay.embedding)
    related = state.shortlist(embedding_F, embeddings, asked.ablation.similarity)
    pose = posing.pose_in_paper_mode if settings.mode == "paper" else posing.pose
    posed = pose(trainer, full, related, repository, asked, context.say)

    # Search.
    policy, space = _policy(settings, repository, context), posed.space
    executor = workforce.executor(trainer, change.journal)
    search = Search(executor, posed.reward, posed.full, context.listener, name, space.state, budget)
    chosen = choose(search, posed, policy, asked)
    winner = chosen.winner
    fields = publish.store_winner(change, search, winner, "learn", window, asked.ablation.estimate)

    # Publish.
    fields["why"] = chosen.why
    context.begin("storing")
    embedding = publish.store_embedding(change, embedding_F, settings, trainer)
    version = Version(
        number=1,
        parent=None,
        **fields,
        seed=asked.seed,
        images=loaded.read,
        data_hash=loaded.given.fingerprint(),
        flips=winner.recipe.augmentation.flip,
        ancestors=repository.ancestors(winner.plan),
        licence=backbone.licence(asked.network_name),
        memory=save_replay(change, loaded.index, packs, classes, embedding, dataset.multi_label),
    )
    task = Task(
        name=name,
        current=1,
        versions=(version,),
        private=asked.private,
        allowed_sources=allowed,
        thrift=asked.thrift,
    )
    if settings.mode == "paper":
        learned = publish.score(version.route, change.arrays, data.held_out, context)
        task = replace(task, origin=Origin(version.route, learned))
    moved = [
        publish.move_onto(task, change.task(old), held_out, change.arrays, context)
        for old, held_out in trainer.data.old_tasks.items()
    ]
    if not asked.private:  # The agent has learned from the task too.
        settings = replace(settings, policy=_store_policy(change, policy, settings))
    change.commit(tasks=[*moved, task], settings=settings)
    gainers: tuple[str, ...] = ()
    if asked.advise and not (task.private or task.origin):
        repository.tasks[name] = task
        gainers = Refresh(repository, context).gainers(task, budget)
    learned_task = publish.describe(task, loaded.read, winner, context)
    gain = _transfer_gain(winner, search.finalists, repository)
    return replace(learned_task, would_gain=gainers, transfer_gain=gain)


def _transfer_gain(winner: Result, tried: Sequence[Result], repository: Repository) -> float | None:
    """Known where the search has also trained a plan that takes nothing from any task."""
    alone, ancestors = tried[0], repository.ancestors(winner.plan)
    if repository.ancestors(alone.plan) or not ancestors:
        return None
    # The first from those tasks, since later rungs also gain from mirror images or adapters.
    helped = next((one for one in tried if repository.ancestors(one.plan) == ancestors), winner)
    ours = helped.outcome.on(alone.outcome.rows_N)
    return ours.accuracy - alone.outcome.on(ours.rows_N).accuracy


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


def _free_name(snapshot: Snapshot | None, asked: Request, dataset: Dataset) -> str:
    name = new_name(dataset.name if asked.task is None else asked.task)
    if snapshot and name in snapshot.names:
        raise ModelError(
            f"The model already has a task {name!r}. Give this one another name with --task, "
            "or teach that one more with `bns update`."
        )
    return name


def _allowed_sources(snapshot: Snapshot, names: Sequence[str] | None) -> tuple[str, ...] | None:
    if names is None:
        return None
    allowed = tuple(map(normalise, [names] if isinstance(names, str) else names))
    for name in allowed:
        if snapshot.task(name).private:
            raise ModelError(f"{name!r} is private, and no source. Take it out of --sources.")
    return allowed


def _choose_backbone(
    snapshot: Snapshot | None, dataset: Dataset, asked: Request, context: Context
) -> Backbone:
    mode = check_mode(asked, snapshot.settings, snapshot.names) if snapshot else check_mode(asked)
    if mode == "paper" and dataset.multi_label:
        raise ModelError("Paper mode has no multi-label tasks. Use a model in the default mode.")
    listing = training_part(dataset)
    require_two_classes(listing.counts(), dataset.name)
    survey = listing.survey()
    architecture = choose_architecture(survey, asked.network_name, asked.image_size, mode)
    if asked.network is None:
        context.say(f"Chose {architecture.network} for images of about {survey.side} pixels.")
    if asked.image_size is None and survey.side > architecture.size:
        context.say(f"Images are reduced to {architecture.size} pixels; --image-size changes that.")
    if mode == "paper":
        context.say("In paper mode one trunk serves all tasks, so learning can change old answers.")
    return backbone_of(architecture)


def _load(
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


def _budget(dataset: Dataset, backbone: Backbone, asked: Request, context: Context) -> Budget:
    """Timed on random weights, so that a refusal need not wait for the images."""
    if asked.budget is None:
        return Budget()
    listed = len(training_part(dataset))
    held_out = len(dataset.parts["val"]) if "val" in dataset.parts else listed // 10
    rows = listed if "val" in dataset.parts else listed - held_out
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


def _policy(settings: Settings, repository: Repository, context: Context) -> Policy:
    try:
        if settings.policy:
            return assign(new_policy(), repository.lookup(settings.policy))
    except DamagedFileError as error:
        context.say(f"The agent starts afresh, which changes no task. {error}")
    except RuntimeError:
        context.say("This release's agent replaces the stored one, which changes no task.")
    return _first_policy(settings)


def _first_policy(settings: Settings) -> Policy:
    return paper.first_policy() if settings.mode == "paper" else shipped_policy()


def _store_policy(change: Change, policy: Policy, settings: Settings) -> Digest | None:
    """Until it has learned something, a model follows each release's own."""
    arrays, first = arrays_of(policy), arrays_of(_first_policy(settings))
    return None if name_weights(arrays) == name_weights(first) else change.put(arrays)
