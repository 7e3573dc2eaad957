"""What the diagram makes of a model's records."""

import re
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from store.tiny import make_task, numbered, record_file

from bns.core.plan import Action, Choice, Plan
from bns.store import Store
from bns.tasks.report import diagram_svg
from bns.tasks.upkeep import remove, roll_back


def teach(store, name, body, action=Action.NEW, source=None):
    """A one-layer task, or its next version. Equal `body` numbers are the same weights."""
    with store.writing(create=True) as change:
        change.put(numbered(body))
        change.put(numbered(-1))
        task = make_task(name, body, -1)
        old = change.task(name).versions if name in change.names else ()
        plan = Plan((Choice(action, (source,) if source else ()),))
        version = replace(task.version, number=len(old) + 1, parent=len(old) or None, plan=plan)
        change.commit(tasks=[replace(task, current=version.number, versions=(*old, version))])


def said(store):
    """Of each readable task's layer."""
    with store.reading() as snapshot:
        titles = ElementTree.fromstring(diagram_svg(snapshot)).iterfind(".//{*}title")
    texts = [re.sub("[\u2068\u2069]", "", title.text) for title in titles]
    return [text.removeprefix("layer 1: ") for text in texts if text.startswith("layer")]


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "model")
    teach(store, "birds", 1)
    teach(store, "owls", 1, Action.SHARE, "birds")
    return store


def test_an_update_of_the_head_alone_leaves_a_layer_shared(store):
    teach(store, "owls", 1, Action.SHARE, "owls")
    assert said(store) == ["new", "shared with birds"]


def test_an_update_that_trains_a_shared_layer_reuses_it_until_rolled_back(store):
    teach(store, "owls", 2, Action.REUSE, "owls")
    assert said(store) == ["new", "reused from birds"]
    with store.writing() as change:
        roll_back(change, "owls", None)
    assert said(store) == ["new", "shared with birds"]


def test_a_layer_is_shared_with_whoever_holds_it_now(store):
    teach(store, "birds", 2, Action.REUSE, "birds")
    assert said(store) == ["new", "kept from birds"]
    teach(store, "larks", 1, Action.SHARE, "owls")
    assert said(store) == ["new", "shared with larks", "shared with owls"]


def test_a_removed_source_is_named(store):
    with store.writing() as change:
        remove(change, "birds")
    assert said(store) == ["kept from birds (removed)"]


def test_a_damaged_source_is_taken_at_the_plans_word(store):
    record_file(store, "birds").write_text("{")
    assert said(store) == ["shared with birds"]


def test_the_diagram_loads_neither_torch_nor_matplotlib(store):
    code = (
        "import sys, bns.tasks.report, bns.store\n"
        "with bns.store.Store(sys.argv[1]).reading() as snapshot:\n"
        "    bns.tasks.report.diagram_svg(snapshot)\n"
        "print({'torch', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, store.path]).strip() == b"set()"
