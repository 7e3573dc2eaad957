"""Tiny tasks made of numbered arrays, and ways to look at a model folder."""

from datetime import UTC, datetime

import numpy as np

from bns.core.arrays import digest_of, name_weights
from bns.core.plan import Action, Choice, Plan
from bns.core.records import Task, Version
from bns.core.route import Architecture, Head, Layer, Route
from bns.core.score import Score

KEY = "ab" * 32


def numbered(number):
    return {"weight": np.full((2, 3), number, np.float32)}


def digest(number):
    return name_weights(numbered(number)).digest


def make_task(name, body, head, classes=("yes", "no")):
    route = Route(
        Architecture("mlp", 1, 28),
        (Layer(name_weights(numbered(body))),),
        Head(name_weights(numbered(head)), classes),
    )
    version = Version(
        number=1,
        parent=None,
        created=datetime(2026, 1, 1, tzinfo=UTC),
        command="learn",
        release="0.1.0",
        seed=0,
        images=10,
        data_hash="",
        plan=Plan((Choice(Action.NEW),)),
        ancestors=(),
        held_out=Score(1, 2),
        route=route,
        memory=None,
    )
    return Task(name=name, current=1, versions=(version,))


def learn(store, name, body, head, **commit):
    with store.writing(create=True) as change:
        change.put(numbered(body))
        change.put(numbered(head))
        return change.commit(tasks=[make_task(name, body, head)], **commit)


def remove(store, *names):
    with store.writing() as change:
        return change.commit(remove=names)


def contents(snapshot):
    """[(name, body, head)], read all the way from the array files."""
    return [
        (name, *(snapshot.arrays(file)["weight"][0, 0] for file in snapshot.task(name).files()))
        for name in snapshot.names
    ]


def state(store):
    if not store.exists():
        return None
    with store.reading() as snapshot:
        return contents(snapshot)


def tree(root):
    return {path.relative_to(root): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def array_file(store, number):
    return store.path / "arrays" / f"{digest(number)}.safetensors"


def record_file(store, name):
    start = f'{{"name":"{name}"'.encode()
    return next(file for file in store.path.glob("tasks/*") if file.read_bytes().startswith(start))


def forge_manifest(store, model):
    """Any content under a correct checksum, as a stranger could write it."""
    sealed = b'{"format":1,"sha256":"%b","model":%b}' % (digest_of(model).encode(), model)
    (store.path / "bns-model.json").write_bytes(sealed)


def forge_record(store, name, record):
    (store.path / "tasks" / f"{digest_of(record)}.json").write_bytes(record)
    forge_manifest(
        store, f'{{"tasks":{{"{name}":"{digest_of(record)}"}},"settings":{{}}}}'.encode()
    )
