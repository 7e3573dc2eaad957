"""The `bns` command. Each verb loads the library only when it runs, so that help is instant."""

import io
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import bns
from bns.cli import options as o
from bns.cli.answering import evaluate, predict
from bns.cli.bench import bench
from bns.cli.exporting import export
from bns.cli.looking import audit, embed, explain, suggest
from bns.cli.page import report
from bns.cli.progress import watching
from bns.cli.serving import review, serve
from bns.cli.terminal import show, show_json, tell
from bns.cli.tuning import rename, threshold
from bns.core.errors import ON_COMMAND_LINE

_REFUSED = 3
"""The exit status of a refused update. 1 is an error, and 2 a mistyped command."""

app = typer.Typer(
    help="Continual image classification: add tasks to one model, and never forget the old ones.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    caller = ON_COMMAND_LINE.set(True)
    try:
        app(prog_name="bns")
    except bns.BnsError as error:
        tell(f"Error: {error}")
        sys.exit(1)
    except RuntimeError as error:
        from torch import OutOfMemoryError

        if not isinstance(error, OutOfMemoryError):
            raise
        tell("Error: The GPU ran out of memory. Give --device cpu, or a smaller --image-size.")
        sys.exit(1)
    finally:
        ON_COMMAND_LINE.reset(caller)


def _print(result: object, as_json: bool, in_words: Callable[[Any], None]) -> None:
    (show_json if as_json else in_words)(result)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        show(f"bns {version('bns')}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Print the release.")
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    folder: Annotated[
        Path | None, Argument(metavar="[DIR]", help="A new folder. By default, bns-demo.")
    ] = None,
) -> None:
    """Write a few small tasks as image folders, and learn them."""
    from bns.cli.demo import run_demo, unused_folder

    run_demo(folder or unused_folder(), lambda words: app(words, standalone_mode=False))


@app.command()
@o.reads_data()
def learn(
    model: o.ModelPath,
    data: o.DataPath,
    task: Annotated[str | None, Option(help="Its name. By default, that of DATA.")] = None,
    network: Annotated[
        str | None,
        Option(
            help="mlp, alexnet, convnet, a timm name or a folder. By default, as the images suit."
        ),
    ] = None,
    image_size: Annotated[int | None, Option(help="The side that images are resized to.")] = None,
    seed: o.Seed = 0,
    mode: Annotated[str | None, Option(help="default or paper. Fixed by the first task.")] = None,
    effort: o.Effort = 1.0,
    budget: Annotated[
        str | None, Option(metavar="TIME", help="The most time to take, as 90s, 10m or 1h30m.")
    ] = None,
    thrift: Annotated[
        float, Option(help="Trades accuracy for size: 0 ignores size, 10 keeps the model small.")
    ] = 1.0,
    private: Annotated[bool, Option("--private", help="Never serve as a source.")] = False,
    sources: Annotated[str | None, Option(help="Draw only on these tasks, as a,b,c.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would be read.")] = False,
    device: o.Device = None,
    ray: o.Ray = None,
    tensorboard: Annotated[
        Path | None, Option(help="Log every candidate to this folder, for TensorBoard.")
    ] = None,
    encoder: Annotated[
        Path | None,
        Option(envvar="BNS_ENCODER", help="A folder with ResNet-18's weights, for use offline."),
    ] = None,
    as_json: o.Json = False,
    *,
    read: "bns.ReadOptions",
) -> None:
    """Learn one more task. The first creates MODEL."""
    from bns.cli import reports

    with watching(tensorboard) as listener:
        opened = bns.Model(model, device=device, encoder=encoder, listener=listener)
        result = (opened.preview if dry_run else opened.learn)(
            data,
            task,
            read=read,
            network=network,
            image_size=image_size,
            seed=seed,
            mode=mode,
            effort=effort,
            budget=budget,
            thrift=thrift,
            private=private,
            sources=o.names(sources),
            ray=ray,
        )
    _print(result, as_json, reports.previewed if dry_run else reports.learned)


app.command()(predict)
app.command()(evaluate)
for _command in threshold, audit, suggest, explain, embed, rename:
    app.command()(_command)


@app.command()
def inspect(model: o.ModelPath, as_json: o.Json = False) -> None:
    """List the tasks, their routes and the model's size, and check its files."""
    from bns.cli import reports

    summary = bns.Model(model).inspect()
    _print(summary, as_json, reports.inspected)
    for name, problems in summary.damage.items():
        for problem in problems:
            tell(f"Error in {f'task {name!r}' if name else 'the model'}: {problem}")
    if summary.damage:
        raise typer.Exit(1)


@app.command()
@o.reads_data()
def update(
    model: o.ModelPath,
    data: o.DataPath,
    task: o.TaskName = None,
    seed: o.Seed = 0,
    effort: o.Effort = 1.0,
    force: Annotated[bool, Option("--force", help="Take the new version even if worse.")] = False,
    device: o.Device = None,
    as_json: o.Json = False,
    *,
    read: "bns.ReadOptions",
) -> None:
    """Teach a task more images, new classes or corrected labels."""
    from bns.cli import reports

    with watching() as listener:
        opened = bns.Model(model, device=device, listener=listener)
        result = opened.update(data, task, seed=seed, effort=effort, force=force, read=read)
    _print(result, as_json, reports.updated)
    if result.refused:
        raise typer.Exit(_REFUSED)


@app.command()
def refresh(
    model: o.ModelPath,
    task: o.AnyTask = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would change.")] = False,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Let old tasks gain from newer ones, where their held-out images clearly show it."""
    from bns.cli import reports

    with watching() as listener:
        tasks = bns.Model(model, device=device, listener=listener).refresh(task, dry_run=dry_run)
    _print({"tasks": tasks}, as_json, lambda _: reports.refreshed(tasks, dry_run))


@app.command()
def history(model: o.ModelPath, task: o.AnyTask = None, as_json: o.Json = False) -> None:
    """List each task's versions."""
    from bns.cli import reports

    versions = bns.Model(model).history(task)
    _print({"versions": versions}, as_json, lambda _: reports.history(versions))


@app.command()
def rollback(
    model: o.ModelPath,
    task: o.TaskName = None,
    to: Annotated[int | None, Option(metavar="VERSION", help="By default, the previous.")] = None,
    as_json: o.Json = False,
) -> None:
    """Return one task to another of its versions."""
    now = bns.Model(model).rollback(task, to)
    _print(now, as_json, lambda _: show(f"{now.task!r} is now at version {now.version}."))


@app.command()
def remove(
    model: o.ModelPath,
    task: Annotated[str, Option(help="The task to delete.")],
    yes: Annotated[bool, Option("--yes", help="Do not ask.")] = False,
    as_json: o.Json = False,
) -> None:
    """Delete a task for good, with its images, its history and the layers that only it uses."""
    from bns.cli import reports

    opened = bns.Model(model)
    if not yes:
        tell(f"This deletes {task!r} for good. {reports.inheritance(opened.heirs(task))}")
        typer.confirm("Go on? (--yes skips this question)", abort=True, err=True)
    result = opened.remove(task)
    _print(
        result, as_json, lambda _: show(f"Removed {task!r}. {reports.inheritance(result.heirs)}")
    )
    if result.leftovers:
        raise bns.ModelError(result.leftovers)


@app.command()
def repair(model: o.ModelPath, as_json: o.Json = False) -> None:
    """Rebuild a lost or damaged bns-model.json from the tasks' records."""
    result = bns.Model(model).repair()
    restored = [f"Restored the tasks {', '.join(map(repr, result.tasks))}."] * bool(result.tasks)
    _print(result, as_json, lambda _: show(*restored, *result.notes))


app.command()(export)
app.command()(serve)
app.command()(review)
app.command()(report)
app.command()(bench)
