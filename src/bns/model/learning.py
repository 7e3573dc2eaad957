"""`learn`: one more task."""

from collections import Counter
from dataclasses import replace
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
from bns.model.repository import Repository
from bns.model.request import Request
from bns.model.results import Learned, Preview
from bns.model.versions import describe, score, stamp, store_route
from bns.networks.encoder import Encoder, load_encoder
from bns.networks.stages import is_pretrained
from bns.networks.state import arrays_of, assign
from bns.search.agent import Agent, Policy
from bns.search.effort import choose_effort
from bns.search.kinship import probe, shortlist
from bns.search.materials import gather
from bns.search.modes import Mode, PaperMode, default_mode
from bns.search.rounds import Rounds
from bns.search.search import make_space, search
from bns.search.space import Space
from bns.search.state import Kinship
from bns.search.workbench import Lesson, Workbench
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
    settings = replace(change.settings, mode=_mode(change, request))
    repository = Repository(change, job.say)
    allowed = repository.allow(request.sources, change)
    architecture = _architecture(dataset, request, settings.mode, job)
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

    job.begin("comparing with earlier tasks")
    signature = _signature(encoder, held_out, job)
    known = [source.layers for source in pretrained]
    signatures = repository.signatures(architecture, allowed, classes, known)
    related = shortlist(signature, signatures, request.similarity)
    materials = gather(architecture, classes, pretrained + repository.sources(related), train)
    served = paper.served_tasks(change, architecture) if settings.mode == "paper" else {}
    lesson = Lesson(train, held_out, witnesses=served)
    workbench = Workbench(lesson, materials, repository.lookup, job.device)
    mode, space = _set_out(change, settings.mode, workbench, related)

    data_hash = intake.images.fingerprint()
    seed = derive_seed(request.seed, data_hash)
    agent = Agent(_policy(settings.policy, repository.lookup, job), seed)
    effort = choose_effort(architecture, len(train), request.effort)
    with open_executor(workbench, change.journal, request.ray, job) as executor:
        rounds = Rounds(executor, mode, seed, job.listener)
        winner = search(space, agent, rounds, effort)

    job.begin("storing")
    route = store_route(change, winner, held_out)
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
        memory=remember(
            change, ledger, intake.images, classes, change.put({"features": signature})
        ),
    )
    task = Task(
        name=name,
        current=1,
        versions=(version,),
        private=request.private,
        allowed_sources=allowed,
        origin=Origin(route, version.held_out) if settings.mode == "paper" else None,
    )
    moved = paper.move_onto(task, served, change, job)
    if not request.private:  # The agent has learned from the task too.
        settings = replace(settings, policy=change.put(arrays_of(agent.policy)))
    change.commit(tasks=[*moved, task], settings=settings)
    return describe(task, intake.read, winner.outcome.fresh_parameters, job)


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


def _set_out(
    snapshot: Snapshot, name: ModeName, workbench: Workbench, related: dict[str, Kinship]
) -> tuple[Mode, Space]:
    """The paper's agent sees Eq. 1 alone; the default one also sees a probe of each source."""
    materials, lesson = workbench.materials, workbench.lesson
    # A pretrained network has no images to compare with, and suits any.
    kinship = {s.name: related.get(s.name, Kinship(cosine=1.0)) for s in materials.sources}
    mode: Mode
    if name == "paper":
        targets_N = lesson.held_out.targets(materials.classes)
        mode = PaperMode(targets_N, paper.origins(snapshot, lesson.witnesses))
    else:
        mode = default_mode(materials, lesson.held_out)
        kinship = {s.name: probe(workbench, s, kinship[s.name]) for s in materials.sources}
    return mode, make_space(materials, kinship, mode)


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
