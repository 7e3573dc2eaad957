"""Both pages in headless Chromium, at their largest and with names that try to be markup."""

import os
import shutil
from base64 import b64decode
from itertools import combinations

import pytest
from outputs.made_up import AWKWARD, model_report, write_results
from playwright.sync_api import sync_playwright

from bns.bench.page import write_report
from bns.outputs.report.page import model_page

METHODS = [
    *("independent", "joint", "latest", "sgd", "lwf", "ewc", "gem", "hat", "mntdp"),
    *("bns", "bns-paper", "bns-paper-cosine", *AWKWARD),
]
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
# The page itself, and whatever spills its content or has to scroll. Cut names are meant to be cut.
OVERFLOWING = """selector => [...document.querySelectorAll(selector)]
    .filter(one => one.clientWidth && one.scrollWidth > one.clientWidth + 1)
    .filter(one => getComputedStyle(one).overflowX != "hidden")
    .map(one => one.outerHTML.slice(0, 80))"""
TEXT_BOXES = """() => [...document.querySelectorAll("svg, text")]
    .map(one => ({text: one.textContent, ...one.getBoundingClientRect().toJSON()}))"""


def numbered(word, count):
    return [*AWKWARD, *(f"{word} {number}" for number in range(len(AWKWARD), count))]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    report = model_report(numbered("task", 50), numbered("class", 100))
    (folder / "model.html").write_text(model_page(report), "utf-8")
    write_results(folder / "runs/long", METHODS, numbered("task", 50), stream=AWKWARD[0])
    write_results(folder / "runs/short & 'few'", ["bns", "bell\a"], numbered("task", 10))
    write_report(folder / "runs", folder / "results.html")
    return {name: folder / f"{name}.html" for name in ("model", "results")}


@pytest.fixture
def visit(browser):
    """Opens a file with every fold unfolded, and gives the tab and all that it should not do."""
    with browser.new_context() as context:
        context.set_default_timeout(300_000)  # A busy machine is no failure.

        def visit(file):
            tab, events = context.new_page(), []
            tab.on("request", lambda one: one.url == file.as_uri() or events.append(one.url))
            for kind in "console", "pageerror":
                tab.on(kind, lambda one: events.append(str(one)))
            tab.on("dialog", lambda one: (events.append(one.message), one.dismiss()))
            tab.goto(file.as_uri())
            tab.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
            return tab, events

        yield visit


def test_a_page_that_misbehaves_is_caught(visit, tmp_path):
    (tmp_path / "bad.html").write_text(f"<p>{'W' * 200}</p><img src=x onerror=alert(1)>")
    tab, events = visit(tmp_path / "bad.html")
    assert {(tmp_path / "x").as_uri(), "1"} < set(events)
    assert tab.evaluate(OVERFLOWING, "html")


@pytest.mark.parametrize(
    ("name", "places"),
    [
        ("model", ["section h2 bdi", ".tasks td bdi", "svg title"]),
        ("results", [".results td bdi", "figcaption bdi", ".actions bdi", ".names bdi"]),
    ],
)
def test_a_page_needs_nothing_else_and_shows_names_as_text(visit, files, name, places):
    tab, events = visit(files[name])
    assert events == []
    assert files[name].stat().st_size < 2_000_000
    assert tab.evaluate("[...document.images].every(one => one.naturalWidth > 0)")
    assert tab.locator("script, [onerror], [onfocus]").count() == 0
    for place in places:
        assert set(AWKWARD) <= set(tab.locator(place).all_text_contents())


def test_class_names_stay_text(visit, tmp_path):
    (tmp_path / "page.html").write_text(model_page(model_report(["one"], AWKWARD)), "utf-8")
    tab, events = visit(tmp_path / "page.html")
    assert tab.locator(".matrix bdi").all_text_contents() == AWKWARD * 2
    assert events == []


@pytest.mark.parametrize("name", ["model", "results"])
def test_nothing_overflows_and_on_a_phone_only_wide_parts_scroll(visit, files, name):
    tab, _ = visit(files[name])
    assert tab.evaluate(OVERFLOWING, "html, body :not(svg *)") == []
    tab.set_viewport_size({"width": 390, "height": 800})
    assert tab.evaluate(OVERFLOWING, "html") == []


@pytest.mark.parametrize("name", ["model", "results"])
def test_the_charts_texts_are_whole_and_apart(visit, files, name, tmp_path):
    tab, _ = visit(files[name])
    addresses = tab.locator("img.chart").evaluate_all("all => all.map(one => one.src)")
    assert len(addresses) >= 3
    for address in addresses:
        (tmp_path / "chart.svg").write_bytes(b64decode(address.partition(",")[2]))
        tab.goto((tmp_path / "chart.svg").as_uri())
        frame, *texts = tab.evaluate(TEXT_BOXES)
        assert [one["text"] for one in texts if not within(one, frame)] == []
        assert [(a["text"], b["text"]) for a, b in combinations(texts, 2) if collide(a, b)] == []


def within(box, frame):
    return all(
        frame[start] - 1 <= box[start] and box[end] <= frame[end] + 1
        for start, end in (("left", "right"), ("top", "bottom"))
    )


def collide(a, b):
    """By more than the blank that a font leaves around its letters."""
    return all(
        min(a[end], b[end]) - max(a[start], b[start]) > blank
        for start, end, blank in (("left", "right", 1), ("top", "bottom", 4))
    )
