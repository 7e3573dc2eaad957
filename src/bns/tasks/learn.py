"""`learn`: one more task."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bns.cluster.learning import Workforce, open_workforce
from bns.core.arrays import name_weights
from bns.core.errors import DamagedFileError, ModelError
from bns.core.events import Context
from bns.core.label_sets import counts
from bns.core.records import Origin, Settings, Task, Version
from bns.core.route import Digest
from bns.data import Dataset
from bns.networks.backbone import Backbone, backbone_of, choose_architecture
from bns.networks.state import arrays_of, assign
from bns.options import Request, check_mode, new_name, normalise
from bns.results import Learned, Preview
from bns.search import paper
from bns.search.policy import Policy, new_policy, shipped_policy
from bns.search.reward import Result
from bns.store import Change, Snapshot
from bns.store.replay import save_replay
from bns.tasks import publish
from bns.tasks.loading import require_two_classes, training_part
from bns.tasks.refresh import Refresh
from bns.tasks.repository import Repository
from bns.tasks.searching import NewTask, load_images
from bns.tasks.sizing import try_larger_images


def preview(
    snapshot: Snapshot | None, dataset: Dataset, asked: Request, context: Context
) -> Preview:
    name = _free_name(snapshot, asked, dataset) if asked.task or dataset.name else None
    backbone = _choose_backbone(snapshot, dataset, asked, context)
    others = Repository(snapshot, context.say).indexes() if snapshot else []
    loaded, classes = load_images(dataset, backbone, others, asked, context)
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
    # Whatever can be refused is refused before any image is read.
    name, repository = _free_name(change, asked, dataset), Repository(change, context.say)
    allowed = _allowed_sources(change, asked.sources)
    backbone = _choose_backbone(change, dataset, asked, context)
    settings = replace(change.settings, mode=check_mode(asked, change.settings, change.names))
    policy = _policy(settings, repository, context)
    new = NewTask(name, dataset, allowed, change, settings, repository, policy, workforce)
    found = new.search(backbone, asked, context, encoder_folder)
    found = try_larger_images(new, found, asked, context)

    search, winner, loaded, settings = found.search, found.winner, found.loaded, found.settings
    trainer, window = search.executor.trainer, training_part(dataset).survey().window
    data, classes = trainer.data, trainer.data.objective.classes
    fields = publish.store_winner(change, search, winner, "learn", window, asked.ablation.estimate)
    fields["why"] = found.why
    context.begin("storing")
    embedding = publish.store_embedding(change, found.embedding_F, settings, trainer)
    memory = save_replay(change, loaded.index, found.packs, classes, embedding, dataset.multi_label)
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
        memory=memory,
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
        for old, held_out in data.old_tasks.items()
    ]
    if not asked.private:  # The agent has learned from the task too.
        settings = replace(settings, policy=_store_policy(change, policy, settings))
    change.commit(tasks=[*moved, task], settings=settings)
    gainers: tuple[str, ...] = ()
    if asked.advise and not (task.private or task.origin):
        repository.tasks[name] = task
        gainers = Refresh(repository, context).gainers(task, search.budget)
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
