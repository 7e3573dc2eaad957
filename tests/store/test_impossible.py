"""Records and settings with correct checksums, and values that no model can have."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from store.tiny import forge_manifest, forge_record, make_task, record_file, tree

from bns.core.errors import DamagedFileError, ModelError
from bns.core.records import Settings
from bns.store import Store

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"
FILE = "ab" * 32
LAYER = {"body": {"digest": FILE, "parameters": 1}}
NETWORK = {"architecture": {"network": "resnet18.a1_in1k", "channels": 3, "size": 32}}


@pytest.fixture
def released(tmp_path):
    """A model that the first release made."""
    return Store(shutil.copytree(FORMAT_1, tmp_path / "released"))


def first_record(store):
    """The first task's record, with its first version alone."""
    with store.reading() as snapshot:
        record = json.loads(record_file(store, snapshot.names[0]).read_bytes())
    return record | {"current": 1, "versions": record["versions"][:1]}


def read_back(store, record):
    forge_record(store, record["name"], json.dumps(record).encode())
    with store.reading() as snapshot:
        return snapshot.task(record["name"])


def change(record, path, new):
    """`path` leads from the record's version, or with a leading slash from the record."""
    *steps, last = (path[1:] if path.startswith("/") else f"versions.0.{path}").split(".")
    for step in steps:
        record = record[int(step) if step.isdigit() else step]
    record[last] = new(record.get(last)) if callable(new) else new


def second_version(**changes):
    def versions(listed):
        second = json.loads(json.dumps(listed[0])) | {"number": 2, "parent": 1}
        for path, new in changes.items():
            change({"versions": [second]}, path.replace("__", "."), new)
        return [*listed, second]

    return versions


IMPOSSIBLE = {
    "no packs": ({"memory.packs": []}, "no file of images"),
    "one pack many times": ({"memory.packs": lambda packs: packs * 20_000}, "listed twice"),
    "a ledger as a signature": (
        {"memory.ledger": FILE, "memory.signature": FILE},
        "listed twice",
    ),
    "no layers": ({"route.layers": [], "plan.choices": []}, "0 layers"),
    "a thousand layers": (
        {"route.layers": [LAYER] * 1000, "plan.choices": [{"action": "new"}] * 1000},
        "1,000 layers",
    ),
    "another size": ({"route.architecture.size": lambda size: size * 2}, "network's size"),
    "other channels": ({"route.architecture.channels": lambda n: 4 - n}, "network's size"),
    "a tiny temperature": ({"route.head.temperature": 1e-320}, "temperature"),
    "a huge temperature": ({"route.head.temperature": 1e300}, "temperature"),
    "a class twice": ({"route.head.classes": lambda names: names[:1] * 2}, "class is listed"),
    "an empty head": ({"route.head.weights.parameters": 0}, "no parameters"),
    "an empty layer": ({"route.layers.0.body.parameters": 0}, "no parameters"),
    "a version twice": ({"/versions": lambda versions: versions * 2}, "do not rise"),
    "version 0": ({"number": 0, "/current": 0}, "do not rise"),
    "falling versions": ({"/versions": lambda v: second_version()(v)[::-1]}, "do not rise"),
    "its own parent": ({"parent": 1}, "parent"),
    "two networks": ({"/versions": second_version(route__architecture__network="x")}, "differ"),
    "a fault in another version": ({"/versions": second_version(memory__packs=[])}, "version 2"),
    "a date without a zone": ({"created": "2026-01-01T00:00:00"}, "date"),
    "a date at the calendar's edge": ({"created": "0001-01-01T00:00:00+10:00"}, "date"),
    "a negative thrift": ({"/thrift": -1}, "thrift"),
    "an accuracy of 2": ({"attempts": [{"round": "", "reward": 0, "accuracy": 2}]}, "accuracy"),
    "a huge reward": ({"attempts": [{"round": "", "reward": 1e308, "accuracy": 1}]}, "reward"),
    "sharing from no source": ({"plan.choices.0.action": "share"}, "sources"),
    "new from a source": ({"plan.choices.0.sources": ["other"]}, "sources"),
}


@pytest.mark.parametrize(("changes", "words"), IMPOSSIBLE.values(), ids=IMPOSSIBLE)
def test_an_impossible_record_is_damage_when_it_is_read(released, changes, words):
    record = first_record(released)
    assert read_back(released, record).current == 1
    for path, new in changes.items():
        change(record, path, new)
    with pytest.raises(DamagedFileError, match=rf"tasks.*\.json is not a valid record.*{words}"):
        read_back(released, record)


def test_an_origin_is_checked_too(released):
    record = first_record(released)
    record["origin"] = json.loads(json.dumps(record["versions"][0]))
    change(record, "/origin.route.head.temperature", 1e-320)
    with pytest.raises(DamagedFileError, match="origin, the temperature"):
        read_back(released, record)


@pytest.mark.parametrize("content", [None, b"", b"\xff" * 100])
def test_a_damaged_pack_is_no_fault_of_its_record(released, content):
    record = first_record(released)
    pack = released.path / "arrays" / f"{record['versions'][0]['memory']['packs'][0]}.safetensors"
    pack.unlink() if content is None else pack.write_bytes(content)
    assert read_back(released, record).name == record["name"]


@pytest.mark.parametrize(
    "model",
    [
        {"tasks": {"cats": FILE}, "settings": None},
        {"tasks": {"": FILE}},
        {"tasks": {"cats": FILE, "dogs": FILE}},
        {"settings": {"pretrained": [NETWORK | {"layers": []}]}},
        {"settings": {"pretrained": [NETWORK | {"layers": [LAYER] * 20_000}]}},
        {"settings": {"pretrained": [NETWORK | {"layers": [LAYER]}] * 2}},
        {"settings": {"pretrained": [NETWORK | {"layers": [LAYER | {"gate": LAYER["body"]}]}]}},
        {"settings": {"pretrained": [NETWORK | {"layers": [LAYER]}], "mode": "paper"}},
    ],
)
def test_an_impossible_manifest_is_damage_that_repair_mends(store, model):
    forge_manifest(store, json.dumps({"tasks": {}, "settings": {}} | model).encode())
    with pytest.raises(DamagedFileError, match=r"not a valid record.*`bns repair`"):
        store.exists()
    assert set(store.repair().tasks) == {"cats", "dogs"}


def test_an_impossible_record_is_never_stored(store):
    before = tree(store.path)
    with store.writing() as writer, pytest.raises(ModelError, match="class is listed twice"):
        writer.commit(tasks=[make_task("birds", 0, 1, classes=("one", "one"))])
    assert tree(store.path) == before


def test_format_1_is_read_as_it_is_and_becomes_format_2_at_a_commit(released):
    manifest = released.path / "bns-model.json"
    with released.reading() as snapshot:
        tasks, settings = [*map(snapshot.task, snapshot.names)], snapshot.settings
        assert (len(tasks), snapshot.damage()) == (2, {})
    with released.writing():
        pass
    assert released.repair().tasks == ()
    assert tree(released.path) == tree(FORMAT_1)

    tasks[0] = replace(tasks[0], private=True)
    with released.writing() as writer:
        writer.commit(tasks=tasks[:1])
    assert json.loads(manifest.read_bytes())["format"] == 2
    with released.reading() as snapshot:
        assert [*map(snapshot.task, snapshot.names)] == tasks
        assert snapshot.settings == settings != Settings()
