"""`refresh`: moves old tasks onto other tasks' layers, where their held-out images show a gain."""

from dataclasses import replace

from bns.core.errors import ModelError
from bns.core.records import Task
from bns.model.job import Job
from bns.model.lifecycle import require_own_routes
from bns.model.memory import recall_held_out
from bns.model.offers import Offer, Offers
from bns.model.repository import Repository
from bns.model.results import Refreshed
from bns.model.versions import advance, score, stamp, store_route
from bns.store import Change


def refresh(change: Change, name: str | None, dry_run: bool, job: Job) -> list[Refreshed]:
    require_own_routes(change, "refresh")
    repository = Repository(change, job.say)
    offers = Offers(change, repository, job)

    def moved_version(task: Task, offer: Offer) -> Task:
        result, held_out = offer.move.result, recall_held_out(change, task)
        route = store_route(change, result)
        version = replace(
            task.version,
            **stamp("refresh"),
            plan=result.plan,
            attempts=(),
            ancestors=tuple(n for n in repository.ancestors(result.plan) if n != task.name),
            held_out=score(route, held_out, repository.lookup, job.device),
            route=route,
        )
        return advance(task, version)

    figures, moved = [], []
    for one in change.names if name is None else [name]:
        try:
            offer = offers.best(task := change.task(one))
            if offer and offer.justified and not dry_run:
                moved.append(moved_version(task, offer))
            figures.append(_describe(task, offer))
        except ModelError as error:
            if name is not None:
                raise
            job.say(f"The task {one!r} stays as it is. {error}")
    if moved:
        change.commit(tasks=moved)
    return figures


def _describe(task: Task, offer: Offer | None) -> Refreshed:
    now = task.version.held_out.accuracy
    return Refreshed(
        task=task.name,
        source=offer.source if offer else None,
        accuracy_before=offer.move.accuracy_before if offer else now,
        accuracy_after=offer.move.result.outcome.accuracy if offer else now,
        gains=bool(offer and offer.justified),
    )
