"""Random sequences of everything that changes a model."""

import shutil
import tempfile
from pathlib import Path

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from shapes import QUICK, answers, pictures

import bns
from bns.store import Store
from bns.tasks.refresh import Refresh

PICK = st.integers(0, 11)


class Years(RuleBasedStateMachine):
    commands = set()  # noqa: RUF012

    def __init__(self):
        super().__init__()
        self.model = bns.Model(Path(tempfile.mkdtemp()) / "model")
        self.current, self.expected, self.draws = {}, {}, 0

    def teardown(self):
        shutil.rmtree(self.model.path.parent)

    def data(self, classes):
        self.draws += 1
        return pictures(classes, 10, seed=self.draws)

    def pick(self, number):
        return list(self.current)[number % len(self.current)]

    def changed(self, name, command):
        (self.current[name],) = (v.version for v in self.model.history(name) if v.current)
        self.expected.setdefault((name, self.current[name]), answers(self.model, name))
        self.commands.add(command)

    @initialize()
    def begin(self):
        self.learn("abc", False)
        self.learn("ab", False, sources=[])  # A second trunk, for `refresh` to try.

    @precondition(lambda self: len(self.current) < 4)
    @rule(classes=st.sampled_from(["ab", "abc", "ad"]), private=st.booleans())
    def learn(self, classes, private, sources=None):
        name = next(name for name in "wxyz" if name not in self.current)
        self.model.learn(
            self.data(classes), name, private=private, sources=sources, **QUICK | {"effort": 0.02}
        )
        self.changed(name, "learn")

    @rule(task=PICK, classes=st.sampled_from(["a", "ab", "ad"]))
    def update(self, task, classes):
        name = self.pick(task)
        if self.model.update(self.data(classes), name, effort=0.02).accepted:
            self.changed(name, "update")

    @rule()
    def refresh(self):
        for result in self.model.refresh():
            if result.gains:
                self.changed(result.task, "refresh")

    @rule(task=PICK, version=PICK)
    def rollback(self, task, version):
        name = self.pick(task)
        listed = self.model.history(name)
        self.model.rollback(name, listed[version % len(listed)].version)
        self.changed(name, "rollback")

    @precondition(lambda self: len(self.current) > 1)
    @rule(task=PICK)
    def remove(self, task):
        name = self.pick(task)
        self.model.remove(name)
        del self.current[name]
        self.expected = {key: value for key, value in self.expected.items() if key[0] != name}
        self.commands.add("remove")

    @invariant()
    def every_task_answers_as_its_version_always_has(self):
        assert [task.name for task in self.model.inspect().tasks] == list(self.current)
        for name, version in self.current.items():
            assert answers(self.model, name) == self.expected[name, version]

    @invariant()
    def every_listed_version_can_be_restored(self):
        copy = bns.Model(shutil.copytree(self.model.path, self.model.path.with_name("copy")))
        for listed in copy.history():
            if not listed.current:
                copy.rollback(listed.task, listed.version)
                assert answers(copy, listed.task) == self.expected[listed.task, listed.version]
        shutil.rmtree(copy.path)

    @invariant()
    def no_file_is_left_that_nothing_needs(self):
        with Store(self.model.path).reading() as snapshot:
            owners = [snapshot.settings, *map(snapshot.task, snapshot.names)]
        needed = {digest for owner in owners for digest in owner.files()}
        assert {path.stem for path in self.model.path.glob("arrays/*")} == needed
        assert len(list(self.model.path.glob("*/*"))) == len(needed) + len(self.current)


def test_years_of_changes(monkeypatch):
    monkeypatch.setattr("bns.tasks.versions.KEPT_VERSIONS", 3)
    # Tasks this small never show a real gain, so every refresh that has a source moves its task.
    monkeypatch.setattr(Refresh, "_gains", lambda *evidence: True)
    run_state_machine_as_test(
        Years,
        settings=settings(
            max_examples=5,
            stateful_step_count=14,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        ),
    )
    assert Years.commands == {"learn", "update", "refresh", "rollback", "remove"}
