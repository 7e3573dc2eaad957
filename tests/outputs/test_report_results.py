"""The page of a benchmark's folder."""

import re
import shutil
from base64 import b64decode
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from bs4 import BeautifulSoup
from outputs.made_up import write_conditions, write_run
from PIL import Image
from store.tiny import make_task, numbered

from bns import BnsError
from bns.bench.page import stream_folders, write_report
from bns.bench.run_log import RunLog
from bns.cli.main import app
from bns.outputs.report import result_charts
from bns.store import Store


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "results/femnist"
    write_conditions(folder)
    write_run(folder, "independent", [[80], [80, 60]], stored_parameters=2_000_000)
    write_run(folder, "joint", [[], [90, 70]])
    for seed, gain in enumerate((0, 2)):
        accuracy = [[80 + gain], [70 + gain, 50 + gain]]
        costs = {"seconds": [5, 25], "stored_parameters": 10**6, "stored_images": 1000}
        actions = [["new"] * 4, ["share", "share", "share+mask", "adapt"]]
        write_run(folder, "bns", accuracy, seed, actions=actions, **costs)
    return folder


def page_of(folder):
    out = folder.parent / "page.html"
    write_report(folder, out)
    return BeautifulSoup(out.read_text("utf-8"), "html.parser")


def rows(table):
    """The parser leaves unclosed rows inside one another."""
    cells, width = [one.text for one in table.select("bdi")], len(table.select("th"))
    return {cells[at]: cells[at + 1 : at + width] for at in range(0, len(cells), width)}


def test_the_tables_matrices_and_actions_give_the_runs_figures(folder):
    page = page_of(folder)
    assert rows(page.table)["bns"][:2] == ["2", "61.00 ± 1.41 (60.38)"]
    matrices = {one.figcaption.text: one.select_one(".cells") for one in page.select("figure")}
    assert [cell.text for cell in matrices["bns"]] == ["81.0", "", "71.0", "51.0"]
    assert [cell.text for cell in matrices["joint"]] == ["", "", "90.0", "70.0"]
    picture = Image.open(BytesIO(b64decode(matrices["bns"]["style"].split(",")[1][:-1])))
    (best, untested), (_, worst) = np.asarray(picture).tolist()
    assert best[2] > best[0] and worst[0] > worst[2] and untested[3] == 0
    shares = [bar["title"] for bar in page.select(".shares span")]
    assert shares == ["adapted: 25.0%", "shared: 75.0%"]
    assert "25% masked" in page.select_one(".actions").text


def test_the_charts_plot_the_runs_figures(folder, monkeypatch):
    drawn = []
    monkeypatch.setattr(result_charts, "svg", drawn.append)
    page_of(folder)
    progress, cost = drawn
    lines = {axes.get_title("left"): axes.lines for axes in progress.axes}
    assert [line.get_ydata().tolist() for line in lines["bns"]] == [[80, 70], [81, 61]]
    np.testing.assert_array_equal(lines["joint"][1].get_ydata(), [np.nan, 80])
    time, size = (sorted(axes.collections[0].get_offsets().tolist()) for axes in cost.axes)
    assert time == [[2, 70], [2, 80], [30, 61]]
    assert size == [[0, 80], [4.784, 61], [8, 70]]


@pytest.mark.filterwarnings("error")
def test_a_folder_of_streams_has_an_overview_and_may_be_unfinished(folder):
    write_conditions(folder.parent / "mnist-5", "mnist-5")
    write_conditions(folder.parent / "again", "mine/", shuffle=True)
    write_run(folder.parent / "again", "bns", [[100]])
    page = page_of(folder.parent)
    assert [link.text for link in page.select("nav a")] == ["mnist-5", "femnist", "again"]
    assert rows(page.table)["bns"] == ["-", "61.00 (60.38)", "100.00"]
    assert "No run has finished" in page.select_one("#stream-1").text
    assert "its own order" in page.select_one("#stream-3").text


def test_the_command_and_the_manuals_call_write_the_same_page(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    app(["report", "results", "command.html"], standalone_mode=False)
    manual = (Path(__file__).parents[2] / "docs/report.md").read_text("utf-8")
    exec(re.search(r"```python\n(.*?)```", manual, re.S)[1], {})
    assert Path("command.html").read_bytes() == Path("results.html").read_bytes()


def test_a_model_with_results_inside_is_still_a_model(folder, tmp_path):
    with Store(tmp_path / "model").writing(create=True) as change:
        change.put(numbered(0))
        change.put(numbered(1))
        change.commit(tasks=[make_task("birds", 0, 1)])
    shutil.copytree(folder, tmp_path / "model/runs")
    assert stream_folders(tmp_path / "model") == []


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: shutil.rmtree(folder), "holds no benchmark"),
        (lambda folder: RunLog(folder).drop(["independent", "joint", "bns"]), "No run in"),
        (lambda folder: (folder / "runs.jsonl").write_text("{"), r"Line 1 of .* is damaged"),
        (lambda folder: (folder / "conditions.json").mkdir(), "Cannot read"),
        (lambda folder: write_run(folder, "hat", [[50]]), "differ in their number of tasks"),
    ],
)
def test_a_bad_folder_gets_one_message_and_no_page(folder, tmp_path, spoil, message):
    spoil(folder)
    with pytest.raises(BnsError, match=message):
        write_report(folder, tmp_path / "page.html")
    assert not (tmp_path / "page.html").exists()


def test_the_page_never_replaces_a_result(folder):
    with pytest.raises(BnsError, match=r"ends in \.html"):
        write_report(folder, folder / "runs.jsonl")
