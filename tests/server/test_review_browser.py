"""The five jobs of `bns review` in headless Chromium."""

import csv
import re
from pathlib import Path

import pytest
from outputs.test_report_browser import browser  # noqa: F401
from playwright.sync_api import expect

import bns
from bns.server.review.workspace import Ranked

PATIENCE = 300_000  # A busy machine is no failure.
MARKUP = "<img src=x onerror=alert(1)>"
expect.set_options(timeout=PATIENCE)


@pytest.fixture
def visit(browser):  # noqa: F811
    """Opens a review. Its page may raise no error, and ask nothing of any other address."""
    faults = []
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        context.set_default_timeout(PATIENCE)

        def visit(client):
            tab, url = context.new_page(), str(client.base_url)
            tab.on(
                "request", lambda one: one.url.startswith((url, "blob:")) or faults.append(one.url)
            )
            tab.on("pageerror", faults.append)
            tab.on("dialog", faults.append)
            tab.goto(url)
            expect(tab.locator(".card:focus")).to_be_visible()
            return tab

        yield visit
    assert faults == []


def press(tab, *keys):
    for key in keys:
        tab.keyboard.press(key)


def cards(tab):
    return tab.locator(".card:visible")


def card(tab, stem):
    return tab.locator(f".card[aria-label$='{stem}.png']:visible")


def saved(tab, client, count):
    """The decisions on the disk, once the page says that there are so many."""
    expect(tab.locator("#saved")).to_contain_text(re.compile(f"^{count} decision"))
    rows = csv.DictReader(client.workspace.manifest.path.read_text("utf-8").splitlines())
    return {Path(row["path"]).stem: row["label"] for row in rows if row["reviewed"]}


def choose_class(tab, name):
    press(tab, "c")
    tab.keyboard.type(name)
    press(tab, "Enter")


def test_doubtful_labels_are_corrected_by_keyboard_or_mouse_and_undone(review, visit):
    tab = visit(client := review())
    press(tab, "a", "Shift+ArrowRight", "a")
    right = {"3": "a", "45": "b", "50": "b"}
    assert saved(tab, client, 3) == right
    press(tab, "k")
    saved(tab, client, 4)
    tab.reload()
    expect(card(tab, "/3").locator("[aria-pressed=true]")).to_have_text("Suggesteda")
    press(tab, "u")
    assert saved(tab, client, 3) == right
    press(tab, "Control+z")
    assert len(saved(tab, client, 1)) == 1
    press(tab, "Backspace")
    assert saved(tab, client, 0) == {}

    card(tab, "/45").get_by_role("button", name="Given").click()
    assert saved(tab, client, 1) == {"45": "c"}
    for stem in "/3", "/50":
        card(tab, stem).get_by_role("checkbox").click()
    tab.get_by_role("button", name="Other class").click()
    tab.get_by_role("option", name="c", exact=True).last.click()
    assert saved(tab, client, 3) == dict.fromkeys(right, "c")
    tab.get_by_role("button", name="Decided", exact=True).click()
    expect(cards(tab)).to_have_count(3)


def test_new_photos_get_a_suggested_class_or_a_new_one_which_stays_text(review, visit):
    tab = visit(client := review())
    press(tab, "2")
    expect(cards(tab)).to_have_count(24)
    card(tab, "b7").get_by_role("button", name="Suggested").click()
    card(tab, "d20").get_by_role("checkbox").click()
    choose_class(tab, MARKUP)
    assert saved(tab, client, 2) == {"b7": "b", "d20": MARKUP}
    expect(card(tab, "d20").locator("[aria-pressed=true] bdi")).to_have_text(MARKUP)
    press(tab, "3")
    expect(tab.locator("#matrix tbody th").first).to_have_text(MARKUP)
    expect(tab.locator("img[src=x]")).to_have_count(0)


def test_a_cell_of_the_matrix_opens_its_photos_and_a_photo_its_heat_map(review, visit):
    tab = visit(client := review())
    press(tab, "3")
    tab.get_by_title("b taken for b").focus()
    press(tab, "ArrowLeft", "Enter")
    expect(tab.locator("#cell")).to_have_text("b taken for a")
    expect(cards(tab)).to_have_count(1)
    press(tab, "Enter")
    expect(tab.locator("#large-name")).to_contain_text("3.png")
    expect(tab.locator("#heat-caption")).to_contain_text("evidence for “a”")
    expect(tab.locator("#heat")).not_to_have_js_property("naturalWidth", 0)
    press(tab, "a", "Escape")
    assert saved(tab, client, 1) == {"3": "a"}
    expect(tab.get_by_title("b taken for a")).to_have_count(0)
    expect(card(tab, "/3")).to_be_focused()


def test_an_update_shows_each_class_and_can_be_rolled_back(review, visit, study, monkeypatch):
    monkeypatch.setattr("bns.tasks.audit._EFFORT", 0.05)
    tab, model = visit(client := review()), bns.Model(study / "model")
    press(tab, "a", "a", "a", "4")
    saved(tab, client, 3)
    press(tab, "Enter")
    expect(tab.locator("#job")).to_contain_text("Updating the task")
    expect(tab.locator("#outcome")).to_contain_text("Updated to version 2")
    expect(tab.locator("#outcome")).to_contain_text("120 new photos")
    expect(tab.locator("#outcome tbody bdi")).to_have_text([*"abc"])
    expect(tab.locator("#job")).to_be_hidden()
    tab.get_by_role("button", name="Return to version 1").click()
    expect(tab.locator("#version")).to_contain_text("version 1")
    assert [one.current for one in model.history("bands")] == [True, False]


def test_a_multi_label_task_has_classes_put_on_and_taken_off(review, visit, study):
    tab = visit(client := review(study / "tags", "tags"))
    both, bare = (min(study.glob(f"tags/{names}-*")).stem for names in ("ab", ""))
    card(tab, f"/{both}").get_by_role("checkbox").click()
    choose_class(tab, "a")
    choose_class(tab, "new one")
    card(tab, f"/{bare}").get_by_role("button", name="Given no label").click()
    assert saved(tab, client, 2) == {both: "b; new one", bare: ""}
    assert client.settle()["tally"] == {"corrected": 1, "confirmed": 1, "newly labelled": 0}
    press(tab, "3")
    tab.get_by_title("no label taken for a").click()
    expect(card(tab, f"/{both}")).to_be_visible()
    outcome = bns.Model(study / "model").update(client.workspace.manifest.path, "tags", effort=0.1)
    assert (outcome.new_images, outcome.new_classes) == (30, ("new one",))


def test_a_refused_update_says_why_and_can_be_forced(review, visit):
    client, swap = review(), {"a": "b", "b": "a", "c": "c"}
    client.workspace.decide({p: [swap[p.given]] for p in client.workspace.photos if p.given})
    press(tab := visit(client), "4", "Enter")
    expect(tab.locator("#outcome")).to_contain_text(re.compile("Refused.*1 stays, as .*'a'"))
    expect(tab.locator("#outcome")).not_to_contain_text("force")
    tab.get_by_role("button", name="Update all the same").click()
    expect(tab.locator("#outcome")).to_contain_text("Updated to version 2")


def test_a_dropped_photo_gets_every_tasks_answer(review, visit, study):
    tab = visit(review())
    tab.on("filechooser", lambda chooser: chooser.set_files(study / "model/bns-model.json"))
    dropped = tab.evaluate_handle(
        """bytes => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([new Uint8Array(bytes)], "photo.png"));
            return transfer;
        }""",
        list((study / "new/c12.png").read_bytes()),
    )
    tab.dispatch_event("main", "drop", {"dataTransfer": dropped})
    expect(tab.locator("#answers h2")).to_have_count(3)
    for task in "bands", "other":
        expect(tab.locator("#answers h2", has_text=task)).to_contain_text(f"{task}: c")
    press(tab, "Enter")
    expect(tab.locator("#answers")).to_contain_text("cannot be read")


def test_twenty_thousand_photos_in_a_hundred_classes_are_drawn_a_page_at_a_time(review, visit):
    client = review()
    photos = client.workspace.photos[:120]
    client.workspace.decide({photo: [f"class {n % 100}"] for n, photo in enumerate(photos)})
    client.workspace.ranked["audited"] = [
        Ranked(photos[n % 120], f"class {n * n % 97}", "doubt", 0.9) for n in range(20_000)
    ]
    press(tab := visit(client), "End")
    expect(tab.locator("#doubtful-view .toolbar")).to_contain_text("19,981\u201320,000 of 20,000")
    press(tab, "3")
    expect(tab.locator("#matrix tbody tr")).to_have_count(100)
    assert tab.locator(".card").count() <= 3 * 60
    assert tab.evaluate("document.documentElement.scrollWidth") == 1280
