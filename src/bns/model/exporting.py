"""`export`: one task, without the images that it was taught from."""

from dataclasses import replace
from pathlib import Path

from bns.core.errors import ModelError
from bns.core.records import Settings, Task
from bns.core.route import Lookup
from bns.store import Store


def check_outside(out: Path, model: Path) -> None:
    if out.resolve().is_relative_to(model.resolve()):
        raise ModelError(f"{out} is inside the model. Write to somewhere else.")


def write_model(out: Path, task: Task, lookup: Lookup) -> None:
    if Store(out).exists():
        raise ModelError(f"{out} already holds a model. Write to a new folder.")
    version = replace(task.version, parent=None, memory=None)
    alone = Task(name=task.name, current=task.current, versions=(version,), private=task.private)
    with Store(out).writing(create=True) as change:
        for digest in alone.files():
            change.put(lookup(digest))
        change.commit(tasks=[alone], settings=Settings())
