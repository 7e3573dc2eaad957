"""Random sequences of changes and readers, against a dictionary."""

import tempfile
from contextlib import ExitStack

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from store.tiny import KEY, array_file, contents, learn, numbered, remove, state

from bns.store import Store

numbers = st.integers(0, 5)


class Sequences(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.directory = tempfile.TemporaryDirectory()
        self.store = Store(self.directory.name)
        self.readers, self.views = ExitStack(), []
        self.tasks, self.journalled = {}, None
        self.committed(learn(self.store, "a", 0, 1), a=("a", 0, 1))

    def teardown(self):
        self.readers.close()
        self.directory.cleanup()

    def committed(self, obstacle, **tasks):
        self.tasks |= tasks
        self.journalled = None
        if obstacle:
            assert self.views
            return
        needed = {array_file(self.store, n) for _, *used in self.tasks.values() for n in used}
        assert set(self.store.path.glob("arrays/*")) == needed
        assert len(list(self.store.path.glob("*/*"))) == len(needed) + len(self.tasks)

    @rule(name=st.sampled_from("abc"), body=numbers, head=numbers)
    def learn_or_replace(self, name, body, head):
        self.committed(learn(self.store, name, body, head), **{name: (name, body, head)})

    @precondition(lambda self: self.tasks)
    @rule(data=st.data())
    def remove_one(self, data):
        del self.tasks[name := data.draw(st.sampled_from(list(self.tasks)))]
        self.committed(remove(self.store, name))

    @rule(number=numbers)
    def search_and_give_up(self, number):
        with self.store.writing() as change:
            entry = change.journal.get(KEY)
            assert (entry and entry["weight"][0, 0]) == self.journalled
            change.journal.put(KEY, numbered(number))
            change.put(numbered(number))
        self.journalled = number

    @rule()
    def open_reader(self):
        snapshot = self.readers.enter_context(self.store.reading())
        self.views.append((snapshot, list(self.tasks.values())))

    @rule()
    def close_readers(self):
        for snapshot, expected in self.views:
            assert contents(snapshot) == expected
        self.readers.close()
        self.views.clear()

    @invariant()
    def the_model_is_the_dictionary(self):
        assert state(self.store) == list(self.tasks.values())


TestSequences = Sequences.TestCase
TestSequences.settings = settings(
    derandomize=True, database=None, deadline=None, max_examples=15, stateful_step_count=20
)
