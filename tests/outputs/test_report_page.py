"""The page and the diagram, from made-up values."""

import re
from base64 import b64decode
from collections import Counter
from io import BytesIO
from xml.etree import ElementTree

import numpy as np
import pytest
from bs4 import BeautifulSoup
from outputs.made_up import AWKWARD, DEEP, model_report
from PIL import Image

from bns.core.plan import PRETRAINED, Action, Choice
from bns.outputs.report.charts import thumbnail
from bns.outputs.report.confusions import tabulate
from bns.outputs.report.diagram import draw
from bns.outputs.report.page import model_page
from bns.outputs.report.values import (
    Cell,
    Diagram,
    Row,
)


def content(address):
    return b64decode(address.partition(",")[2])


def texts(svg, tag="text"):
    found = ElementTree.fromstring(svg).iterfind(f".//{{*}}{tag}")
    return [re.sub("[\u2068\u2069]", "", "".join(element.itertext())) for element in found]


@pytest.mark.filterwarnings("error")
def test_names_stay_text_everywhere():
    page = BeautifulSoup(model_page(model_report(AWKWARD, AWKWARD)), "html.parser")
    assert not page.find("script")
    assert [name.text for name in page.select("section h2 bdi")] == AWKWARD
    assert [name.text for name in page.select_one(".matrix").select("bdi")] == AWKWARD * 2
    chart = texts(content(page.select_one("body > img")["src"]))
    assert {f"{name} #{number}" for number, name in enumerate(AWKWARD[:-1], 1)} <= set(chart)


def test_the_diagram_is_xml_whatever_the_names():
    svg = draw(model_report([*AWKWARD, "\uffff"], ["a", "b"]).diagram)
    assert set(AWKWARD) <= set(texts(svg, "title"))
    assert "W" * 23 + "…" in texts(svg)


def test_fifty_tasks_of_a_hundred_classes_make_a_small_page_that_needs_no_other_file():
    html = model_page(model_report([f"task {n}" for n in range(50)], [f"c{n}" for n in range(100)]))
    page = BeautifulSoup(html, "html.parser")
    assert len(html) < 2_000_000
    assert {image["src"][:11] for image in page.select("[src]")} == {"data:image/"}
    assert [link["href"] for link in page.select("[href]")] == [
        f"#{section['id']}" for section in page.select("section")
    ]
    assert [len(matrix.select("tr")) for matrix in page.select(".matrix")] == [13] * 50


def test_equal_neighbours_are_one_bar_and_narrow_bars_give_numbers():
    frozen = Cell(Choice(Action.SHARE, (PRETRAINED,)))
    masked = Cell(Choice(Action.REUSE, ("birds",), masked=True))
    rows = {"birds": None, "owls": Row(DEEP, (frozen,) * 12 + (masked,), "birds")}
    svg = draw(Diagram("default", rows))
    assert texts(svg, "title")[2:] == [
        "layers 1-12: shared with the pretrained network",
        "layer 13: reused from birds, masked",
        "head: reused from birds",
    ]
    assert texts(svg)[-3:] == ["shared with the pretrained network", "#1", "#1"]
    assert texts(svg)[:3] == ["reused", "shared", "masked"]


def test_a_large_matrix_keeps_the_commonest_confusions_and_every_image_of_its_rows():
    classes = [f"c{n}" for n in range(100)]
    pairs = Counter({(f"c{n}", f"c{n + 50}"): n for n in range(1, 50)})
    pairs.update({("c49", "c49"): 500, ("c49", "c0"): 2})
    confusions = tabulate(classes, pairs)
    assert confusions.classes == [f"c{n}" for n in (*range(44, 50), *range(94, 100))]
    assert confusions.counts[5] == [0] * 5 + [500] + [0] * 5 + [49, 2]
    assert confusions.commonest[0] == (("c49", "c99"), 49)


@pytest.mark.parametrize(("channels", "size", "side"), [(1, 16, 16), (3, 1024, 160)])
def test_a_thumbnail_is_the_image_and_never_large(channels, size, side):
    pixels = np.zeros((channels, size, size), np.uint8)
    pixels[:, : size // 2] = 255
    image = Image.open(BytesIO(content(thumbnail(pixels)))).convert("L")
    assert image.size == (side, side)
    assert image.getpixel((side - 1, 0)) > 240 > 15 > image.getpixel((0, side - 1))
