"""From made-up accuracy matrices to tables and the results page."""

import csv
from pathlib import Path

import pytest

from bns.bench import suite, suite_page, summarise
from bns.bench.methods import configure, find
from bns.bench.run_log import RunLog
from bns.bench.schema import Conditions, Run
from bns.bench.summary import interval, metrics, published
from bns.bench.tables import tables, write_tables
from bns.core.route import Architecture


def write_runs(
    out, finals, stream="femnist", network="mlp", stores="a network", on="abacus", **more
):
    """`finals` has each method's last accuracy on both of two tasks, seed by seed."""
    architecture = Architecture(network, 1, 28)
    conditions = Conditions(
        stream=stream, architecture=architecture, effort=1.0, shuffle=False, data=""
    )
    log = RunLog(out)
    log.start(conditions)
    for method, accuracies in finals.items():
        for seed, final in enumerate(accuracies):
            run = Run(
                method=method,
                seed=seed,
                settings={"pace": 0.3} if method == "hat" else {},
                stores=stores,
                uses_imagenet=False,
                hardware=on,
                accuracy=[[final + 1], [final, final]],
                epochs=[3, 4],
                seconds=[1.0, 2.0],
                actions=[["new", "new"], ["reuse+mask", "reuse"]],
                **more,
            )
            log.add(run)
    return summarise(out)


def test_the_metrics_of_a_worked_case():
    figures = metrics([[90], [80, 70], [60, 76, 50]], [80, 60, 40])
    assert figures == {"acc": 62, "bwt": -12, "trans": 2, "f_acc": 10}
    assert figures["f_acc"] == figures["trans"] - figures["bwt"] * 2 / 3


def test_a_metric_without_a_meaning_is_none():
    assert metrics([[], [60, 70]], [50, 50]) == {"acc": 65, "bwt": None, "trans": 15, "f_acc": None}
    assert metrics([[60]], [50])["bwt"] is None


def test_a_win_needs_a_paired_interval_above_zero(tmp_path):
    assert interval([1, 2, 3]) == pytest.approx((2 - 2.4841, 2 + 2.4841), abs=1e-4)
    finals = {"bns": [50, 60, 70], "hat": [49, 58.9, 69], "er": [49, 58, 67], "gem": [9]}
    report = write_runs(tmp_path, finals | {"joint": [60, 70, 81]})
    verdicts = {one.rival: one.verdict for one in report.comparisons}
    assert verdicts == {"hat": "win", "er": "undecided", "gem": "undecided", "joint": "loss"}


def test_a_result_is_a_mean_over_seeds_beside_the_papers_figure(tmp_path):
    ours = write_runs(tmp_path, {"independent": [40, 42], "bns-paper": [50, 54]}).results[1]
    assert (ours.acc, ours.acc_sd, ours.trans) == (52, pytest.approx(8**0.5), 11)
    assert (ours.seconds, ours.epochs, ours.actions) == (3, (3, 4), {"reuse": 100, "mask": 50})
    assert (ours.published.acc, published("femnist", "bns-paper-none").acc) == (60.38, 57.75)
    other = write_runs(tmp_path / "other", {"bns-paper": [50]}, network="convnet")
    assert other.results[0].published is None


def test_the_tables_give_the_settings_of_the_methods_that_have_any(tmp_path):
    made = tables(write_runs(tmp_path, {"independent": [40], "hat": [50]}))
    assert [t.rows for t in made if "settings" in t.header] == [[("hat", "pace 0.3")]]


def test_the_tables_say_which_methods_ran_on_which_hardware(tmp_path):
    write_runs(tmp_path, {"independent": [40], "bns": [60]})
    made = tables(write_runs(tmp_path, {"hat": [50]}, on="slide rule"))
    (rows,) = (table.rows for table in made if "measured on" in table.header)
    assert dict(rows) == {"abacus": "independent, bns", "slide rule": "hat"}


def test_a_users_text_stays_text_in_every_format(tmp_path):
    text = "=a|<b>_\\input{x}%\n\x1b"
    write_tables(write_runs(tmp_path, {"mine": [50]}, stream=text, stores=text), tmp_path)
    (row,) = csv.DictReader((tmp_path / "results.csv").read_text().splitlines())
    assert row["stream"] == row["stores"] == r"'=a|<b>_\input{x}%\n\x1b"
    assert row["bwt"] == "-1.0"
    markdown, latex = ((tmp_path / f"results.{kind}").read_text("utf-8") for kind in ("md", "tex"))
    assert markdown.count(r"=a\|\<b\>\_\\input{x}%\\n\\x1b") == 2
    assert latex.count(r"\textgreater{}\_\textbackslash{}input\{x\}\%\textbackslash{}n") == 2


def test_the_page_prints_only_what_was_run_and_says_where_it_is_from(tmp_path):
    rivals = {"hat": [50, 51], "gem": [52], "joint": [90]}
    write_runs(tmp_path / "femnist", rivals, commit="a" * 40)
    ours = {
        "commit": "b" * 40,
        "dirty": True,
        "resumed_from": ("ccccccc",),
        "note": "An *old* rule.",
    }
    write_runs(tmp_path / "femnist", {"bns-paper": [61, 62.1]}, **ours)
    page = suite_page.markdown_page(suite.gather_reports(tmp_path), "plot.svg")
    lines = page.splitlines()
    header, _, row, *_ = (line for line in lines if line.startswith("|"))
    assert header == "| stream | bns-paper | the paper's BNS | hat | best rival |"
    assert row == "| femnist | 61.55 ± 0.78 | 60.38 | 50.50 ± 0.71 | 52.00, gem |"
    assert "| 50.50 ± 0.71 (56.02), short |" in page and "| 52.00 (53.82) |" in page
    assert {"| stream | BNS beats HAT |", "| femnist | +11.05, win |"} < {*lines}
    assert "- Commits of the forms of BNS: ccccccc, bbbbbbb-dirty." in lines
    assert "- Commits of the other methods: aaaaaaa." in lines
    assert r"- bns-paper: An \*old\* rule." in lines
    assert "abacus" in page and "mnist-5" not in page


def test_the_page_has_the_papers_ablation_and_figures(tmp_path):
    finals = {"bns-paper": [99], "bns-paper-none": [97], "bns-paper-cosine": [98.5]}
    write_runs(tmp_path / "mnist-5", finals, stream="mnist-5")
    lines = suite_page.markdown_page(suite.gather_reports(tmp_path), "plot.svg").splitlines()
    assert {
        "| stream | the similarity state helps | three measures beat the cosine |",
        "| mnist-5 | +2.00 | +0.50 |",
        "| stream | new | fuse | reuse | adapt | mask |",
        "| mnist-5 | 0 | 0 | 100 | 0 | 50 |",
        "| task | layer 1 | layer 2 |",
        "| 1 | new | new |",
        "| 2 | reuse+mask | reuse |",
    } < {*lines}


def test_the_plot_shows_each_methods_lead_over_a_network_for_each_task(tmp_path, monkeypatch):
    finals = {"independent": [50], "hat": [49], "gem": [52], "joint": [90], "bns": [55]}
    write_runs(tmp_path / "femnist", finals)
    write_runs(tmp_path / "mixed", {"bns": [70]}, stream="mixed")
    drawn, draw = [], suite_page.lead_chart
    monkeypatch.setattr(suite_page, "lead_chart", lambda leads: drawn.append(leads) or draw(leads))
    suite_page.write_page(suite.gather_reports(tmp_path), tmp_path / "my page.md")
    assert drawn == [{"femnist": {"bns": 5, "best rival": 2, "hat": -1}, "mixed": {}}]
    assert "](my%20page-leads.svg)" in (tmp_path / "my page.md").read_text("utf-8")
    assert ">best rival<" in (tmp_path / "my page-leads.svg").read_text("utf-8")


def test_every_experiment_of_the_suite_names_real_methods_and_settings():
    for _, experiment in suite.SUITE:
        methods = configure(find(experiment.methods, grey=True), experiment.settings)
        assert [method.name for method in methods] == list(experiment.methods)


def test_the_results_page_is_that_of_the_committed_runs():
    root = Path(__file__).parents[2]
    page = suite_page.markdown_page(suite.gather_reports(root / "results"), "results-leads.svg")
    assert (root / "docs/results.md").read_text(encoding="utf-8") == page
