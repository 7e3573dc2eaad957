"""The `bns bench` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from bns.cli import options as o
from bns.cli.progress import watching
from bns.cli.terminal import show, show_json, show_table
from bns.core.errors import BnsError

if TYPE_CHECKING:
    from bns.bench import Report

_SUITE = "paper"


def bench(
    stream: Annotated[
        str,
        Argument(
            metavar="STREAM",
            help="mnist-5, mnist-2, cifar10-5, cifar10-2, cifar100-50, cifar100-10, "
            "cifar100-first10, femnist, fceleba, mixed, ctrl-minus, ctrl-plus, ctrl-in, ctrl-out, "
            "ctrl-plastic, ctrl-long, a folder with a task in each subfolder, or paper for all our "
            "tables.",
        ),
    ],
    out: Annotated[Path, Option(help="The folder of results. An unfinished run there goes on.")],
    method: Annotated[
        str | None,
        Option(help="As bns,hat,ewc; one of your own as mine.py:Mine. By default, bns."),
    ] = None,
    data: Annotated[
        Path | None, Option(help="The dataset. Without it, MNIST and CIFAR are downloaded.")
    ] = None,
    seeds: Annotated[int, Option(help="How many runs of each method.")] = 1,
    shuffle: Annotated[bool, Option("--shuffle", help="Order the tasks anew per seed.")] = False,
    always_flip: Annotated[
        bool, Option("--always-flip", help="Give the baselines flips without testing for them.")
    ] = False,
    network: Annotated[
        str | None, Option(help="mlp, alexnet or convnet. By default, the stream's.")
    ] = None,
    effort: o.Effort = 1.0,
    tuning_epochs: Annotated[
        int | None, Option(help="Shorten the runs that tune the baselines to this many epochs.")
    ] = None,
    pins: Annotated[
        list[str] | None,
        Option("--set", metavar="METHOD.NAME=VALUE", help="Fix a setting, as gem.epochs=5."),
    ] = None,
    page: Annotated[
        Path | None, Option(help="With paper: write the results page here from --out.")
    ] = None,
    drop: Annotated[
        str | None,
        Option(help="Delete these methods' runs from --out, to make them again, and stop."),
    ] = None,
    device: o.Device = None,
    ray: o.Ray = None,
    as_json: o.Json = False,
) -> None:
    """Run methods over a stream of tasks, and compare them."""
    if drop is not None:
        return _drop(stream, out, o.names(drop) or (), as_json)
    if stream == _SUITE:
        usual = (seeds, effort, tuning_epochs) == (1, 1.0, None)
        if method or shuffle or always_flip or network or pins or not usual:
            raise BnsError(
                "paper chooses its methods, seeds and settings. Leave those options out."
            )
        return _suite(data, out, page, device, ray, as_json)
    if page:
        raise BnsError(f"--page goes with the stream paper. This one's tables will be in {out}.")
    from bns.bench import Experiment, bench

    experiment = Experiment(
        stream=stream,
        methods=o.names("bns" if method is None else method) or (),
        data=data,
        seeds=seeds,
        shuffle=shuffle,
        always_flip=always_flip,
        network=network,
        effort=effort,
        tuning_epochs=tuning_epochs,
        settings={name: value for name, _, value in (pin.partition("=") for pin in pins or ())},
    )
    with watching() as listener:
        report = bench(experiment, out, device=device, ray=ray, listener=listener)
    (show_json if as_json else _show)(report)


def _suite(
    data: Path | None,
    out: Path,
    page: Path | None,
    device: str | None,
    ray: str | None,
    as_json: bool,
) -> None:
    """With `data` it runs what is missing; without, it only reads `out`."""
    if not (data or page):
        raise BnsError("Give --data, the folder of datasets, to run; or --page to write the page.")
    from bns.bench import suite, suite_page

    if data:
        with watching() as listener:
            suite.run_suite(data, out, device=device, ray=ray, listener=listener)
    reports = suite.gather_reports(out)
    if page:
        suite_page.write_page(reports, page)
    if as_json:
        return show_json({"streams": list(reports.values())})
    for report in reports.values():
        _show(report)


def _drop(stream: str, out: Path, methods: tuple[str, ...], as_json: bool) -> None:
    """It runs nothing, so that repeating an interrupted command never deletes new runs."""
    from bns.bench.experiment import drop_runs
    from bns.bench.suite import suite_folders
    from bns.data.wording import count

    dropped = drop_runs(suite_folders(out) if stream == _SUITE else {stream: out}, methods)
    if as_json:
        return show_json({"dropped": dropped})
    show(
        f"Dropped {count(sum(dropped.values()), 'finished run')} of {', '.join(methods)}. "
        "To make them again, run the command without --drop."
    )


def _show(report: "Report") -> None:
    from bns.bench.tables import tables

    for table in tables(report):
        show(table.title)
        show_table(table.header, table.rows)
        show("")
