"""A task reads back the same from every layout and format."""

import csv
import io
import json
import os
import shutil
import tarfile
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from bns.core.errors import DataError
from bns.core.images import ImageFormat
from bns.core.text import cell
from bns.data import ReadOptions, open_dataset

NAMES = ["cat", "hot dog", "fêlé", "Größe", "NA", "x-ray", "it's", "R&D", "None"]


def save(path, shade):
    """The shade tells the images apart."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (2, 2), shade).save(path, "PNG")
    return path


def read(data, known=(), **options):
    """The shade, label and part of each image."""
    with open_dataset(data, ReadOptions(**options), known) as dataset:
        parts = {part: one.load(ImageFormat(1, 2)).images for part, one in dataset.parts.items()}
    return sorted(
        (int(pixels.max()), label, part)
        for part, images in parts.items()
        for pixels, label in zip(images.pixels, images.labels, strict=True)
    )


def in_folders(root, task, path="{part}/{label}/{shade}.png"):
    for shade, label, part in task:
        save(root / path.format(shade=shade, label=label, part=part), shade)
    return root


def packed(root, task, kind):
    return shutil.make_archive(in_folders(root, task), kind, root)


def windows_zip(root, task, code_page="cp850"):
    class Entry(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return self.filename.replace("/", "\\").encode(code_page), self.flag_bits

    with zipfile.ZipFile(root / "a.zip", "w") as archive:
        for shade, label, part in task:
            content = save(root / "one.png", shade).read_bytes()
            archive.writestr(Entry(f"{part}/{label}/{shade}.png"), content)
    return root / "a.zip"


def table(root, task):
    in_folders(root, task, "img/{shade:03}.png")
    return [("image", "label", "split"), *((f"img/{s:03}.png", c, p) for s, c, p in task)]


def records(root, task):
    header, *rows = table(root, task)
    return [dict(zip(header, row, strict=True)) for row in rows]


def delimited(root, task, delimiter=",", encoding="utf-8"):
    rows = table(root, task)
    with (root / "a.csv").open("w", encoding=encoding, newline="") as stream:
        csv.writer(stream, delimiter=delimiter).writerows(rows)
    return root


def workbook(root, task):
    """With a sheet for each part, and ids that have lost their zeros."""
    in_folders(root, task, "img/{shade:03}.png")
    book = openpyxl.Workbook()
    book.active.append(["About these labels"])
    for part in {part for *_, part in task}:
        sheet = book.create_sheet(part)
        for row in [("id", "class"), *(row[:2] for row in task if row[2] == part)]:
            sheet.append(row)
    book.save(root / "a.xlsx")
    return root


def for_each_part(root, task, name, text):
    in_folders(root, task, "{part}/{shade}.png")
    for part in {part for *_, part in task}:
        rows = [(f"{shade}.png", label) for shade, label, its_part in task if its_part == part]
        (root / name.format(part)).write_text(text(rows), encoding="utf-8")
    return root


def lists(rows):
    return "".join(f"{name} {label}\n" for name, label in rows)


def json_lines(rows):
    return "".join(json.dumps({"file_name": name, "label": label}) + "\n" for name, label in rows)


def fiftyone(rows):
    labels = {name.removesuffix(".png"): NAMES.index(label) for name, label in rows}
    return json.dumps({"classes": NAMES, "labels": labels})


def label_studio(rows):
    def task(name, label):
        answers = [
            {"result": [{"from_name": "kind", "value": {"choices": [c]}}]} for c in (label, "x")
        ]
        annotations = [answers[0], answers[1] | {"was_cancelled": True}]
        return {"data": {"image": f"/data/upload/3/0badf00d-{name}"}, "annotations": annotations}

    return json.dumps([task(*row) for row in rows])


def parquet(root, task, embedded):
    rows = records(root, task)
    for row in rows if embedded else ():
        row["image"] = {"bytes": (root / row["image"]).read_bytes()}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), root / "a.parquet")
    return root / "a.parquet"


def data_frame(root, task, image=str):
    import pandas

    frame = pandas.DataFrame(
        [row | {"image": image(root / row["image"])} for row in records(root, task)]
    )
    return frame.astype({"label": "category"}).iloc[::-1]


def hugging_face(root, task):
    import datasets

    dataset = datasets.Dataset.from_dict(data_frame(root, task).astype(str).to_dict("list"))
    dataset = dataset.class_encode_column("label").rename_column("label", "kind")
    return dataset.cast_column("image", datasets.Image()).with_format("numpy")


WRITERS = {
    "parts above classes": in_folders,
    "parts below classes": partial(in_folders, path="{label}/{part}/{shade}.png"),
    "wrappers": partial(in_folders, path="a/{part}_set/b/{label}/{shade}.png"),
    "file names": partial(in_folders, path="{part}/{label}_{shade}.png"),
    **{kind: partial(packed, kind=kind) for kind in ("zip", "tar", "gztar", "bztar", "xztar")},
    "Windows zip": windows_zip,
    "CSV": delimited,
    "Excel CSV": partial(delimited, delimiter=";", encoding="cp1252"),
    "Excel text": partial(delimited, delimiter="\t", encoding="utf-16"),
    "workbook": workbook,
    "lists": partial(for_each_part, name="{}.txt", text=lists),
    "JSON lines": partial(for_each_part, name="{}/metadata.jsonl", text=json_lines),
    "FiftyOne": partial(for_each_part, name="{}/labels.json", text=fiftyone),
    "Label Studio": partial(for_each_part, name="project-{}.json", text=label_studio),
    "mapping": partial(for_each_part, name="{}.json", text=lambda rows: json.dumps(dict(rows))),
    "Parquet of paths": partial(parquet, embedded=False),
    "Parquet of images": partial(parquet, embedded=True),
    "DataFrame of paths": data_frame,
    "DataFrame of arrays": partial(data_frame, image=lambda path: np.asarray(Image.open(path))),
    "Hugging Face": hugging_face,
}


@st.composite
def tasks(draw):
    classes = draw(st.lists(st.sampled_from(NAMES), min_size=2, max_size=4, unique=True))
    rows = [(name, "train") for name in classes * 2] + [(classes[0], "test")]
    rows += draw(
        st.lists(
            st.tuples(st.sampled_from(classes), st.sampled_from(["train", "val", "test"])),
            max_size=8,
        )
    )
    return [(shade, *row) for shade, row in enumerate(draw(st.permutations(rows)))]


@pytest.mark.parametrize("writer", WRITERS)
@settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=10,
    suppress_health_check=[HealthCheck.too_slow],
)
@given(task=tasks())
def test_a_task_reads_back_the_same(tmp_path_factory, writer, task):
    assert read(WRITERS[writer](tmp_path_factory.mktemp("task"), task)) == task


def test_names_in_a_zip_of_another_script_need_their_encoding(tmp_path):
    task = [(0, "кот", "train"), (1, "пёс", "train")]
    path = windows_zip(tmp_path, task, "cp866")
    with pytest.raises(DataError, match="--encoding"):
        read(path)
    assert read(path, encoding="cp866") == task


def test_sheets_that_label_the_same_images_are_offered(tmp_path):
    rows, book = table(tmp_path, [(0, "a", "train"), (1, "b", "train")]), openpyxl.Workbook()
    for title in "old", "new":
        sheet = book.create_sheet(title)
        for path, label, _ in rows:
            sheet.append([path, label if label == "label" else f"{title} {label}"])
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(DataError, match=r"--labels '/a\.xlsx#new'"):
        read(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx", labels="/a.xlsx#new")[0] == (0, "new a", "all")


@pytest.mark.parametrize("kept", [1024, 1100, 2048])
def test_a_tar_archive_that_is_cut_short_is_refused(tmp_path, kept):
    with tarfile.open(tmp_path / "a.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
        for shade in range(4):
            archive.add(save(tmp_path / "one.png", shade), f"{shade % 2}/{shade}.png")
    os.truncate(tmp_path / "a.tar", kept)
    with pytest.raises(DataError, match="cut short"):
        read(tmp_path / "a.tar")


def test_an_archive_names_its_task(tmp_path):
    with open_dataset(packed(tmp_path / "pets", [(0, "a", "train")], "xztar")) as dataset:
        assert dataset.name == "pets"


KNOWN = ["=a", "@b", "+5V", "'=a", "-1", "007", "1.10", "a\tb", "x; y", "1-2"]


def answers(path, rows, separator=","):
    """As `predict --top 1` writes them."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator)
    writer.writerow(["path", "label", "probability", "label_1", "probability_1"])
    writer.writerows([cell(name), cell(label), "0.9", "@b", "0.9"] for name, label in rows)
    path.parent.mkdir(exist_ok=True)
    path.write_text(text.getvalue(), encoding="utf-8-sig")
    return path


@pytest.mark.parametrize("saved_as", ["a.csv", "=new/a.csv", "elsewhere/a.csv"])
@pytest.mark.parametrize("separator", ",;")
def test_corrected_answers_go_back_unharmed(tmp_path, monkeypatch, saved_as, separator):
    monkeypatch.chdir(tmp_path)
    # A spreadsheet rewrites what it takes for a number.
    labels = [{"007": "7", "1.10": "1.1"}.get(name, name) for name in KNOWN] + [""]
    names = [f"=new/{shade}{chr(27) * (shade == 2)}.png" for shade in range(len(labels))]
    for shade, name in enumerate(names):
        save(Path(name), shade)
    path = answers(Path(saved_as), zip(names, labels, strict=True), separator)
    assert read(path, KNOWN) == [(shade, name, "all") for shade, name in enumerate(KNOWN)]


def test_answers_for_a_zip_go_back(tmp_path):
    archive = packed(tmp_path / "new", [(0, "a", "x"), (1, "b", "x")], "zip")
    rows = [(f"{archive}/x/a/0.png", "dog"), (f"{archive}/x/b/1.png", "cat")]
    assert read(answers(tmp_path / "a.csv", rows)) == [(0, "dog", "all"), (1, "cat", "all")]


def test_a_class_that_a_spreadsheet_made_a_date_is_refused(tmp_path):
    path = answers(tmp_path / "a.csv", [(str(save(tmp_path / "0.png", 0)), "02-Jan")])
    with pytest.raises(DataError, match="'02-Jan', a date"):
        read(path, KNOWN)
