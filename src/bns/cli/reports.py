"""The verbs' results in plain words."""

from collections.abc import Sequence
from itertools import groupby

from rich.filesize import decimal

from bns import results
from bns.cli.terminal import show, show_table
from bns.core.plan import PRETRAINED, Action, Choice, Plan
from bns.data.wording import count, some

_PHRASES = {
    Action.NEW: "new",
    Action.FUSE: "fused from {}, then trained",
    Action.REUSE: "copied from {}, then trained",
    Action.ADAPT: "copied from {}, then trained with an adapter",
    Action.SHARE: "shared with {}",
    Action.SHARE_ADAPT: "shared with {}, plus a small adapter",
}


def learned(result: results.Learned) -> None:
    show(
        f"Learned {result.task!r}: {len(result.classes):,} classes from "
        f"{count(result.images, 'image')}, in {result.seconds:.0f} s."
    )
    _built(result)
    show(f"Why this plan? {result.why}")
    if result.transfer_gain is not None:
        show(f"Earlier tasks added {100 * result.transfer_gain:+.1f} points to learning alone.")
    if result.would_gain:
        show(f"{some(result.would_gain, 8)} would gain from these layers: see `bns refresh`.")


def updated(result: results.Updated) -> None:
    if result.accepted:
        show(
            f"Updated {result.task!r} to version {result.version}, with "
            f"{count(result.new_images, 'new image')} and "
            f"{count(result.corrected_labels, 'corrected label')}, in {result.seconds:.0f} s."
        )
        if result.new_classes:
            show(f"  New classes: {some(result.new_classes, 20)}.")
        _built(result)
    else:
        show(f"Kept version {result.version} of {result.task!r}, as {result.reason}.")
    if result.comparison:
        show_table(
            ("class", "held out", "right before", "right after"),
            (
                (c.name, c.held_out_images, c.correct_before, c.correct_after)
                for c in result.comparison
            ),
        )


def previewed(result: results.Preview) -> None:
    show(
        f"Would learn {result.task!r} from {count(result.images, 'image')}, "
        f"on {result.network} at {result.image_size} pixels."
    )
    rows = ((name, result.training[name], result.held_out[name]) for name in result.classes)
    show_table(("class", "training", "held out"), rows)
    show(*(f"Skipped {name}: {reason}" for name, reason in result.skipped.items()))


def refreshed(tasks: Sequence[results.Refreshed], dry_run: bool) -> None:
    moved = "would move" if dry_run else "moved"
    show_table(
        ("task", "best source", "held-out before", "after", "result"),
        (
            (
                task.task,
                task.source or "none",
                f"{task.accuracy_before:.1%}",
                f"{task.accuracy_after:.1%}",
                moved if task.gains else "stays: no clear gain",
            )
            for task in tasks
        ),
    )


def inspected(summary: results.Summary) -> None:
    for task in summary.tasks:
        show(
            f"{task.name} (version {task.version}{', private' if task.private else ''}): "
            f"{len(task.classes):,} classes ({some(task.classes, 8)}), "
            f"held-out accuracy {_share(task.held_out_accuracy, task.held_out_images)}",
            *_route(task.name, task.network, task.image_size, task.licence, task.plan),
            *_thresholds(task),
            f"  {task.parameters:,} parameters, {task.shared_parameters:,} of them shared",
            "",
        )
    separate = sum(task.parameters for task in summary.tasks)
    show(
        f"{count(len(summary.tasks), 'task')} in {summary.mode} mode: "
        f"{summary.stored_parameters:,} stored parameters ({separate:,} as separate networks).",
        f"Live size {decimal(summary.live_bytes)}; on disk {decimal(summary.disk_bytes)}, "
        "with remembered images and earlier versions.",
    )


def _thresholds(task: results.TaskSummary) -> list[str]:
    lines = ["  An image may have any number of its classes."] * task.multi_label
    return lines + [
        f"  {one.name!r} is chosen from a probability of {one.probability:.3g}"
        + (f", for a recall of {100 * one.recall:g}%" if one.recall else "")
        for one in task.thresholds
    ]


def history(versions: Sequence[results.VersionSummary]) -> None:
    show_table(
        ("task", "version", "made", "by", "images", "data", "seed", "sources", "held out"),
        (
            (
                version.task,
                f"{version.version}{' (current)' if version.current else ''}",
                f"{version.created.astimezone():%Y-%m-%d %H:%M}",
                f"{version.command}, bns {version.release}",
                version.images,
                version.data_hash[:8],
                version.seed,
                ", ".join(version.sources) or "none",
                _share(version.held_out_accuracy, version.held_out_images),
            )
            for version in versions
        ),
    )


def inheritance(heirs: Sequence[str]) -> str:
    if not heirs:
        return "No other task inherited from it."
    return (
        f"These tasks inherited from it, so their weights carry its learning: {', '.join(heirs)}."
    )


def several_labels(mean_average_precision: float | None) -> str:
    mean = "unknown" if mean_average_precision is None else f"{mean_average_precision:.1%}"
    return f"An image counts as right if all its labels are. Mean average precision: {mean}."


def show_classes(classes: Sequence[results.ClassFigures]) -> None:
    def percent(share: float | None) -> str:
        return "too few" if share is None else f"{share:.1%}"

    rows = ((c.name, c.images, percent(c.recall), percent(c.precision)) for c in classes)
    show_table(("class", "images", "recall", "precision"), rows)


def _share(accuracy: float, images: int) -> str:
    return f"{accuracy:.1%} of {count(images, 'image')}" if images > 1 else "unknown"


def _built(result: results.Learned) -> None:
    show(
        *_route(result.task, result.network, result.image_size, result.licence, result.plan),
        f"  It has {result.parameters:,} parameters, and added {result.added_parameters:,}.",
    )
    if result.held_out_images < 2:
        return show("  There are too few images to measure it. Try it with `bns evaluate`.")
    low, high = result.held_out_interval
    show(
        f"  Held-out accuracy: {_share(result.held_out_accuracy, result.held_out_images)} "
        f"(95% interval {low:.1%} to {high:.1%})."
    )
    if result.multi_label:
        show(f"  {several_labels(result.mean_average_precision)}")
    elif result.balanced_accuracy is not None:
        show(
            f"  Balanced accuracy: {result.balanced_accuracy:.1%}. Always naming the commonest "
            f"class would be right on {result.majority_accuracy:.1%} of the images."
        )
    show_classes(result.per_class)
    if result.unlearned:
        show(f"Not learned, as half or more are missed: {some(result.unlearned, 8)}.")


def _route(task: str, network: str, size: int, licence: str | None, plan: Plan) -> list[str]:
    def named(source: str) -> str:
        special = {PRETRAINED: "the pretrained network", task: "its previous version"}
        return special.get(source, repr(source))

    def phrase(choice: Choice) -> str:
        text = _PHRASES[choice.action].format(", ".join(map(named, choice.sources)))
        return f"{text}, masked" if choice.masked else text

    lines = [f"  Network: {network}, at {size} pixels"]
    if licence:
        lines.append(f"  Licence of its pretrained weights: {licence}")
    for text, group in groupby(enumerate(map(phrase, plan.choices), 1), lambda pair: pair[1]):
        first, *others = (number for number, _ in group)
        lines.append(
            f"    {f'layers {first}-{others[-1]}' if others else f'layer {first}'}: {text}"
        )
    head = f"started from that of {named(plan.head_source)}" if plan.head_source else "new"
    lines.append(f"    head: {head}")
    if plan.lenders:
        lines.append(f"    also trained on images of {', '.join(map(named, plan.lenders))}")
    return lines
