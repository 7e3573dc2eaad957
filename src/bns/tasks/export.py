"""`export`: one task or all, for prediction elsewhere, without any image or its features."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from bns.core.errors import BnsError, ModelError
from bns.core.events import Context
from bns.core.records import Settings, Task
from bns.core.route import Arrays, Lookup
from bns.data.wording import some
from bns.options import ALL, named_or_only
from bns.outputs.files import write_file
from bns.results import Exported, ExportedTask
from bns.store import Snapshot, Store
from bns.store.replay import ReplayBuffer
from bns.tasks.upkeep import licence


def export(
    snapshot: Snapshot,
    out: Path,
    task: str | None,
    open_context: Callable[[], Context],
    *,
    int8: bool,
    familiarity: bool,
    force: bool,
) -> Exported:
    """A context loads PyTorch, which a plain folder does without."""
    name, is_onnx = named_or_only(snapshot.names, task), out.suffix.lower() == ".onnx"
    tasks = [snapshot.task(one) for one in (snapshot.names if name == ALL else [name])]
    if int8 and not is_onnx:
        raise BnsError("--int8 is for ONNX files. Give a name that ends in .onnx.")
    if not is_onnx and Store(out).exists():
        raise ModelError(f"{out} already holds a model. Write to a new folder.")
    unchecked = [repr(one.name) for one in tasks if not one.version.memory]
    if int8 and unchecked and not force:
        raise ModelError(
            f"This model has no images of {some(unchecked)} to check an 8-bit file on. Export "
            "from the model that learned them, or add --force."
        )

    summaries = _summaries(snapshot, tasks, open_context()) if familiarity else {}
    described = tuple(map(_describe, tasks))
    checked: dict[str, Any] = {}
    if is_onnx:
        checked = _write_onnx(
            out, snapshot, described, summaries, name != ALL, int8, force, open_context()
        )
    else:
        _write_folder(out, tasks, summaries, snapshot.arrays)
    ancestors = dict.fromkeys(ancestor for one in tasks for ancestor in one.version.ancestors)
    licences = dict.fromkeys(one.licence for one in described if one.licence)
    return Exported(
        task=name,
        version=None if name == ALL else tasks[0].current,
        path=str(out),
        ancestors=tuple(one for one in ancestors if one not in {t.name for t in tasks}),
        licence=", ".join(licences) or None,
        familiarity=familiarity,
        tasks=described,
        **checked,
    )


def _describe(task: Task) -> ExportedTask:
    head = task.version.route.head
    return ExportedTask(
        name=task.name,
        version=task.current,
        licence=licence(task),
        multi_label=head.multi_label,
        thresholds={one.name: one.probability for one in head.thresholds},
    )


def _summaries(snapshot: Snapshot, tasks: Sequence[Task], context: Context) -> dict[str, Arrays]:
    """What each task's familiarity is computed from."""
    from bns.inference.classifier import familiarity_of, no_familiarity
    from bns.inference.predictor import Predictor

    predictor, found = Predictor(context.device), {}
    for task in tasks:
        if not (arrays := familiarity_of(predictor, snapshot, task, True, context.say)):
            raise no_familiarity(task, "--familiarity")
        found[task.name] = arrays
    return found


def _write_folder(
    out: Path, tasks: Sequence[Task], summaries: dict[str, Arrays], lookup: Lookup
) -> None:
    with Store(out).writing(create=True) as change:
        for digest in {w.digest for task in tasks for w in task.version.route.weights()}:
            change.put(lookup(digest))
        bare = []
        for task in tasks:
            summary = change.put(summaries[task.name]) if summaries else None
            version = replace(
                task.version, parent=None, memory=None, out_of_fold=None, familiarity=summary
            )
            bare.append(
                Task(
                    name=task.name, current=task.current, versions=(version,), private=task.private
                )
            )
        change.commit(tasks=bare, settings=Settings())


def _write_onnx(
    out: Path,
    snapshot: Snapshot,
    described: Sequence[ExportedTask],
    summaries: dict[str, Arrays],
    alone: bool,
    int8: bool,
    force: bool,
    context: Context,
) -> dict[str, Any]:
    """What the check of an 8-bit file found."""
    from bns.inference.predictor import Predictor
    from bns.outputs.onnx_file import require_onnx
    from bns.tasks.export_check import Check
    from bns.tasks.export_graph import Part, build_file

    require_onnx("onnxscript", *["onnxruntime"] * int8)
    context.begin("building the graph")
    predictor, lookup = Predictor(context.device), cache(snapshot.arrays)
    parts = [
        Part(snapshot.task(t.name), t.licence, summaries.get(t.name), alone) for t in described
    ]
    for part in parts:
        predictor.load(part.task.version.route, lookup)  # Refuses weights that do not fit.
    content, found = build_file(parts, lookup, int8=int8), {}
    if int8 and (with_images := [part for part in parts if part.task.version.memory]):
        check = Check(content, with_images, ReplayBuffer(snapshot), predictor, lookup, context)
        if loss := check.loss():
            if not force:
                raise ModelError(f"{loss} Nothing was written. Leave out --int8, or add --force.")
            context.say(loss)
        found = {"agreement": check.agreement, "checks": check.by_task}
    write_file(out, content)
    return found
