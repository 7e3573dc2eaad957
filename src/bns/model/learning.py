"""`learn`: one more task."""

from collections import Counter
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np

from bns.core.errors import BnsError, DamagedFileError, ModelError
from bns.core.images import Images
from bns.core.plan import Source
from bns.core.records import ModeName, Origin, Task, Version
from bns.core.route import Architecture, Digest, Lookup
from bns.core.seeds import derive_seed
from bns.data import Dataset
from bns.model import paper
from bns.model.architecture import choose_architecture, provide_pretrained
from bns.model.execution import open_executor
from bns.model.intake import read_task, require_two_classes, training_part
from bns.model.job import Job
from bns.model.lifecycle import unavailable_in_paper_mode
from bns.model.memory import remember
from bns.model.names import new_name
from bns.model.offers import Offers
from bns.model.repository import Repository, with_something_to_offer
from bns.model.request import Request
from bns.model.results import Learned, Preview
from bns.model.versions import describe, score, stamp, store_likeness, store_route
from bns.networks.encoder import Encoder, load_encoder
from bns.networks.stages import is_pretrained
from bns.networks.state import arrays_of, assign
from bns.search.ablation import Ablation
from bns.search.agent import Policy
from bns.search.budget import UNLIMITED, Budget, measure_pace
from bns.search.effort import choose_effort
from bns.search.kinship import probe, shortlist, try_head
from bns.search.lesson import Lesson, lifts
from bns.search.materials import gather
from bns.search.modes import Mode, PaperMode, default_mode, thrift_among
from bns.search.rounds import Rounds
from bns.search.search import make_space, search
from bns.search.space import Space
from bns.search.state import Kinship
from bns.search.workbench import Workbench
from bns.store import Change, Snapshot
from bns.training.hardware import place, seeded
from bns.training.inference import infer

_SIGNATURE_IMAGES = 64


def preview(snapshot: Snapshot | None, dataset: Dataset, request: Request, job: Job) -> Preview:
    name = _free_name(snapshot, request.task, dataset) if request.task or dataset.name else None
    architecture = _architecture(dataset, request, _mode(snapshot, request), job)
    job.begin("reading images")
    sides = Repository(snapshot, job.say).sides()
    intake, ledger = read_task(dataset, architecture.image_format, sides, request.seed, job.say)
    classes = require_two_classes(ledger.labels, dataset.name)
    training, held_out = (Counter(ledger.labels[ledger.held_out == side]) for side in (False, True))
    return Preview(
        task=name,
        network=architecture.network,
        image_size=architecture.size,
        images=intake.read,
        classes=classes,
        training={name: training[name] for name in classes},
        held_out={name: held_out[name] for name in classes},
        skipped={image.name: image.reason for image in intake.skipped},
        notes=tuple(job.notes),
    )


def learn(
    change: Change, dataset: Dataset, request: Request, encoder_folder: Path | None, job: Job
) -> Learned:
    name = _free_name(change, request.task, dataset)
    if request.ray is not None:
        import_module("bns.cluster")  # Says that Ray is missing before any image is read.
    settings = replace(change.settings, mode=_mode(change, request))
    repository = Repository(change, job.say)
    allowed = repository.allow(request.sources, change)
    architecture = _architecture(dataset, request, settings.mode, job)
    budget = _budget(dataset, architecture, request, job)
    job.begin("loading pretrained weights")
    encoder = load_encoder(encoder_folder)
    pretrained: tuple[Source, ...] = ()
    if is_pretrained(architecture):
        source, settings = provide_pretrained(change, settings, architecture, request.network_name)
        pretrained = (source,)

    job.begin("reading images")
    sides = repository.sides()
    intake, ledger = read_task(dataset, architecture.image_format, sides, request.seed, job.say)
    classes = require_two_classes(ledger.labels, dataset.name)
    train, held_out = ledger.divide(intake.images)

    effort = choose_effort(architecture, len(train), request.effort)
    budget = replace(budget, held_out=len(held_out))
    budget.require_one_training(architecture, effort)

    job.begin("comparing with earlier tasks")
    ablation = request.ablation or Ablation()
    signature = _signature(encoder, held_out, job)
    useful = with_something_to_offer(
        repository.on(architecture, allowed).values(), classes, pretrained
    )
    if pretrained and not budget.covers(effort, effort):
        useful = []  # Probing them would take the time of the one plan that fits.
    related = shortlist(signature, repository.signatures(useful), ablation.similarity)
    materials = gather(architecture, classes, pretrained + repository.sources(related), train)
    served = paper.served_tasks(change, architecture) if settings.mode == "paper" else {}
    lesson = Lesson(train, held_out, lifts(train.labels), served)
    workbench = Workbench(lesson, materials, repository.lookup, job.device)
    mode, space = _set_out(change, settings.mode, workbench, related, request)

    if not pretrained:  # There a probe does as well, and every image is costly.
        space = _borrow(space, workbench, repository)

    data_hash = intake.images.fingerprint()
    seed = derive_seed(request.seed, data_hash)
    policy = _policy(settings.policy, repository.lookup, job)
    with open_executor(workbench, change.journal, request.ray, job) as executor:
        rounds = Rounds(executor, mode, seed, job.listener, name, budget)
        winner = search(space, ablation.proposer(policy, seed), rounds, effort)

    job.begin("storing")
    route = store_route(change, winner)
    likeness = store_likeness(change, signature, settings, workbench)
    version = Version(
        number=1,
        parent=None,
        **stamp("learn"),
        seed=request.seed,
        images=intake.read,
        data_hash=data_hash,
        plan=winner.plan,
        flips=winner.flips,
        attempts=rounds.attempts,
        ancestors=repository.ancestors(winner.plan),
        held_out=score(route, held_out, repository.lookup, job.device),
        route=route,
        memory=remember(change, ledger, intake.images, classes, likeness),
    )
    task = Task(
        name=name,
        current=1,
        versions=(version,),
        private=request.private,
        allowed_sources=allowed,
        thrift=request.thrift,
        origin=Origin(route, version.held_out) if settings.mode == "paper" else None,
    )
    moved = paper.move_onto(task, served, change, job)
    if not request.private:  # The agent has learned from the task too.
        settings = replace(settings, policy=change.put(arrays_of(policy)))
    change.commit(tasks=[*moved, task], settings=settings)
    gainers: tuple[str, ...] = ()
    if request.advise and not (task.private or task.origin) and budget.covers(effort):
        repository.tasks[name] = task
        gainers = Offers(change, repository, job).gainers(task)
    learned = describe(task, intake.read, winner.outcome.fresh_parameters, job)
    return replace(learned, would_gain=gainers)


def _free_name(snapshot: Snapshot | None, given: str | None, dataset: Dataset) -> str:
    name = new_name(dataset.name if given is None else given)
    if snapshot and name in snapshot.names:
        raise ModelError(
            f"The model already has a task {name!r}. Give this one another name with --task, "
            "or teach that one more with `bns update`."
        )
    return name


def _mode(snapshot: Snapshot | None, request: Request) -> ModeName:
    fixed = snapshot.settings.mode if snapshot and snapshot.names else None
    asked = request.mode or fixed or "default"
    if asked not in ("default", "paper"):
        raise BnsError(f"There is no mode {asked!r}. Choose default or paper.")
    if fixed and asked != fixed:
        raise ModelError(
            f"The model was created in {fixed} mode, which cannot change. "
            f"Use another folder for {asked} mode."
        )
    if asked == "default":
        return "default"
    if request.private or request.sources is not None:
        raise unavailable_in_paper_mode("--private or --sources")
    return "paper"


def _architecture(dataset: Dataset, request: Request, mode: ModeName, job: Job) -> Architecture:
    listing = training_part(dataset)
    require_two_classes(listing.counts(), dataset.name)
    survey = listing.survey()
    architecture = choose_architecture(survey, request.network_name, request.image_size, mode)
    if request.network is None:
        job.say(f"Chose {architecture.network} for images of about {survey.side} pixels.")
    if request.image_size is None and survey.side > architecture.size:
        job.say(f"Images are reduced to {architecture.size} pixels; --image-size changes that.")
    if mode == "paper":
        job.say("In paper mode one trunk serves all tasks, so learning can change old answers.")
    return architecture


def _budget(dataset: Dataset, architecture: Architecture, request: Request, job: Job) -> Budget:
    """Refuses one that is too short before any image is read."""
    if request.budget is None:
        return UNLIMITED
    listed = len(training_part(dataset))
    held_out = len(dataset.parts["val"]) if "val" in dataset.parts else listed // 10
    rows = listed if "val" in dataset.parts else listed - held_out
    effort = choose_effort(architecture, rows, request.effort)
    budget = Budget(request.deadline, measure_pace(architecture, effort, job.device), held_out)
    budget.require_one_training(architecture, effort)
    return budget


def _set_out(
    snapshot: Snapshot,
    name: ModeName,
    workbench: Workbench,
    related: dict[str, Kinship],
    request: Request,
) -> tuple[Mode, Space]:
    """The paper's agent sees Eq. 1 alone; the default one also sees each source at work."""
    materials, lesson = workbench.materials, workbench.lesson
    # A pretrained network has no images to compare with, and suits any.
    kinship = {s.name: related.get(s.name, Kinship(cosine=1.0)) for s in materials.sources}
    if name == "paper":
        paper_mode = PaperMode(paper.origins(snapshot, lesson.witnesses))
        return paper_mode, make_space(materials, kinship, paper_mode)
    ablation = request.ablation or Ablation()
    for source in materials.sources:
        if ablation.probe:
            kinship[source.name] = probe(workbench, source, kinship[source.name])
        kinship[source.name] = try_head(workbench, source, kinship[source.name])
    thrift = thrift_among(kinship, len(lesson.train), request.thrift)
    mode = default_mode(materials, lesson.held_out, thrift)
    space = make_space(materials, kinship, mode)
    return mode, space if ablation.heads else replace(space, heads=frozenset())


def _borrow(space: Space, workbench: Workbench, repository: Repository) -> Space:
    """Adds the exemplars of sources whose classes mean what this task's do."""
    alike, lesson = filter(space.is_alike, space.sources), workbench.lesson
    own = np.concatenate([lesson.train.hashes, lesson.held_out.hashes])
    classes = list(set(lesson.train.labels))
    lent = {
        name: images.take(rows)
        for name, images in repository.exemplars(alike).items()
        if (rows := np.isin(images.labels, classes) & ~np.isin(images.hashes, own)).any()
    }
    if not lent:
        return space
    joined = Images.join(*lent.values())
    workbench.lend(joined.take(np.unique(joined.hashes, return_index=True)[1]))
    return replace(space, lenders=tuple(lent))


def _signature(encoder: Encoder, held_out: Images, job: Job) -> np.ndarray:
    """X in Eq. 1."""
    pixels = held_out.pixels[:_SIGNATURE_IMAGES]
    return infer(place(encoder, job.device), pixels, job.device).mean(0)


def _policy(stored: Digest | None, lookup: Lookup, job: Job) -> Policy:
    with seeded(0):
        try:
            return assign(Policy(), lookup(stored)) if stored else Policy()
        except DamagedFileError as error:
            job.say(f"The agent starts afresh, which changes no task. {error}")
        except RuntimeError:
            job.say("The agent starts afresh, as the stored one is of another design.")
        return Policy()
