import pytest
from store.tiny import learn

from bns.store import Store


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr("bns.store.change.READER_PATIENCE_SECONDS", 0)
    # Only a power cut could tell, and thousands of flushes are slow.
    monkeypatch.setattr("os.fsync", lambda descriptor: None)


@pytest.fixture
def store(tmp_path):
    """Tasks `cats` and `dogs`, which share array 0 and own arrays 1 and 2."""
    store = Store(tmp_path / "model")
    learn(store, "cats", 0, 1)
    learn(store, "dogs", 0, 2)
    return store
