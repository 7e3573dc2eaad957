"""Poses a new task to the search: its sources, what the agent knows of them, and its reward."""

from dataclasses import dataclass, replace

import numpy as np

from bns.core.events import Say
from bns.core.images import Images
from bns.core.plan import Source
from bns.core.records import Task
from bns.core.schedule import Schedule
from bns.options import Request
from bns.search import paper, state
from bns.search.actions import Space, make_space
from bns.search.reward import Reward
from bns.search.trainer import Trainer
from bns.search.trial import TaskData, Trial
from bns.tasks.repository import Repository


@dataclass(frozen=True)
class Posed:
    full: Trial
    """A full training, of no plan yet."""
    space: Space
    reward: Reward
    schedule: Schedule


def pose(
    trainer: Trainer,
    full: Trial,
    related: state.State,
    repository: Repository,
    asked: Request,
    say: Say,
) -> Posed:
    """The agent sees Eq. 1, and also each source at work."""
    data, backbone, ablation = trainer.data, trainer.backbone, asked.ablation
    seen = repository.each(
        related, lambda task: repository.seen_by(task, data.train, data.held_out)
    )
    for name in [name for name in seen if seen[name][full.rows :].any()]:
        say(f"{name!r} is no source, as it was trained on images that are held out here.")
        del seen[name]
    sources = (*full.materials.sources, *repository.each(seen, repository.source).values())
    experience = repository.each(seen, repository.experience)
    known = {
        source.name: replace(
            # A pretrained network has no images to compare with, and suits any.
            related.get(source.name, state.Similarity(cosine=1.0)),
            probes=state.probes(trainer, source) if ablation.probe else (),
            head=state.head_skill(trainer, source) if ablation.heads else 0.0,
            experience=experience.get(source.name, 1_000_000),
        )
        for source in sources
    }
    needs = state.Needs(
        images=full.rows,
        classes=len(data.objective.classes),
        steps=full.recipe.steps(full.rows),
        thrift=asked.thrift,
        probe=state.pixel_probe(trainer) if known and ablation.probe else None,
    )
    materials = replace(full.materials, sources=sources)
    space = replace(make_space(materials, known), needs=needs)
    space = space if ablation.heads else replace(space, heads=frozenset())

    # Another task's images say nothing of the labels that it lacks, so no multi-label task replays.
    replays = backbone.cheap and not data.objective.multi_label
    alike = [name for name in known if replays and space.may_lend(name)]
    exemplars = repository.each(
        alike, lambda task: _to_replay(repository.replay.images(task)[0], data)
    )
    lenders = tuple(name for name, images in exemplars.items() if len(images))
    replayed = None
    if lenders:
        replayed = Images.join(*exemplars.values())
        replayed = replayed.take(np.unique(replayed.hashes, return_index=True)[1])
    trainer.data = replace(data, seen=seen, replayed=replayed)
    return Posed(
        replace(full, materials=materials, restandardises=True),
        replace(space, lenders=lenders),
        Reward.at_thrift(data.objective, asked.thrift, backbone.parameters),
        backbone.schedule(asked.effort),
    )


def pose_in_paper_mode(
    trainer: Trainer,
    full: Trial,
    related: state.State,
    repository: Repository,
    asked: Request,
    say: Say,
) -> Posed:
    """The winner's trunk will serve every task on its architecture, so they all judge it."""
    snapshot, architecture = repository.snapshot, trainer.backbone.architecture
    sources = repository.each(related, repository.source)
    tasks: list[Task] = [snapshot.task(name) for name in snapshot.names]
    old = {
        t.name: t.origin for t in tasks if t.origin and t.origin.route.architecture == architecture
    }
    if any(
        repository.seen_by(snapshot.task(name), trainer.data.held_out).any() for name in sources
    ):
        say("The one trunk has trained on held-out images, so their accuracy is too high.")
    held_out = {name: repository.replay.images(snapshot.task(name))[1] for name in old}
    trainer.data = replace(trainer.data, old_tasks=held_out)
    materials = replace(full.materials, sources=tuple(sources.values()))
    routes = tuple((name, origin.route) for name, origin in old.items())
    learned = tuple(origin.held_out.accuracy for origin in old.values())
    full = replace(full, materials=materials, protects=True, old_tasks=routes)

    def is_alike(task: Task) -> bool:
        route = old[task.name].route
        return state.has_same_classes(trainer, Source(task.name, route.layers, route.head))

    continues = all(repository.each([name], is_alike).get(name) for name in old)
    space = paper.space(materials, {name: related[name] for name in sources})
    return Posed(
        replace(full, recipe=paper.recipe(full.recipe)),
        replace(space, continues=continues),
        paper.PaperReward(trainer.data.objective, learned=learned),
        paper.schedule(asked.effort),
    )


def _to_replay(exemplars: Images, data: TaskData) -> Images:
    """None is of a held-out group, since a task that has trained on one is no source."""
    own = np.isin(exemplars.hashes, np.concatenate([data.train.hashes, data.held_out.hashes]))
    return exemplars.take(np.isin(exemplars.labels, data.objective.classes) & ~own)
