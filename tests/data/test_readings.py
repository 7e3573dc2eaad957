"""Layouts as people have them: one reading is used, and several are offered."""

import re
import shlex
import shutil
import zlib
from collections import Counter
from itertools import product

import numpy as np
import pytest
from PIL import Image

from bns.core.errors import DataError
from bns.core.images import ImageFormat
from bns.data import ReadOptions, open_dataset

PETS = {"all": "cat 3, dog 3"}
SPLIT = {"train": "cat 3, dog 3", "test": "cat 1, dog 1"}
CLASSES = "{cat,dog}/{1,2,3}.jpg"
FLAT = "img/{1,2,3,4,5,6}.jpg"


def rows(header, line, numbers=range(1, 7)):
    """The first three rows are cats. `n` is a row's number, `c` its class and `k` 0 or 1."""
    lines = (line.format(n=n, c=("cat", "dog")[n > 3], k=int(n > 3)) for n in numbers)
    return "\n".join(filter(None, [header, *lines]))


def expand(pattern):
    pieces = re.split(r"\{(.*?)\}", pattern)
    choices = [piece.split(",") if index % 2 else [piece] for index, piece in enumerate(pieces)]
    return map("".join, product(*choices))


def write(root, images, texts):
    """Patterns are separated by spaces, with ~ for a space in a name. A mask's starts with !."""
    for pattern in images.split():
        for name in expand(pattern.lstrip("!").replace("~", " ")):
            values = np.random.default_rng(zlib.crc32(name.encode())).integers(0, 256, (8, 8))
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            values = (values > 128) * 255 if pattern[0] == "!" else values
            Image.fromarray(values.astype(np.uint8)).save(root / name, "PNG")
    for name, text in texts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return root


def read(data, known=(), **options):
    """The images of each part that can be decoded, as "cat 3, dog 3"."""
    with open_dataset(data, ReadOptions(**options), known) as dataset:
        loaded = {part: one.load(ImageFormat(1, 4)) for part, one in dataset.parts.items()}
    counts = {part: sorted(Counter(one.images.labels).items()) for part, one in loaded.items()}
    return {part: ", ".join(f"{name} {n}" for name, n in one) for part, one in counts.items()}


def follow(data, message):
    """What each offer of a refusal gives, when it is typed as it stands."""
    results = []
    for offer in re.findall(r"((?:--[\w-]+ (?:'[^']*' )?)+)for ", message):
        words = [word for word in shlex.split(offer) if not word.endswith("multi-label")]
        options = {"multi_label": "--no-" not in offer} if "multi-label" in offer else {}
        for flag, value in zip(words[::2], words[1::2], strict=True):
            name = flag[2:].replace("-", "_")
            options[name] = [*options.get(name, ()), value] if "clude" in name else value
        results.append(read(data, **options))
    return results


MANY = "{1,2,3,4,5,6,7,8,9,10,11,12}"
ONE_READING = {
    "camel-case parts": (f"TrainImages/{CLASSES} TestImages/{{cat,dog}}/9.jpg", {}, SPLIT),
    "numbered parts": (f"train_set/{CLASSES} test1/{{cat,dog}}/9.jpg", {}, SPLIT),
    "a test part beside classes": (f"{CLASSES} test/{{cat,dog}}/9.jpg", {}, SPLIT),
    "a test part beside a wrapper": (f"data/{CLASSES} test/{{cat,dog}}/9.jpg", {}, SPLIT),
    "strays beside parts": (f"train/{CLASSES} test/{{cat,dog}}/9.jpg misc/1.jpg", {}, SPLIT),
    "valid and invalid": ("{valid,invalid}/1.jpg", {}, {"all": "invalid 1, valid 1"}),
    "part words": ("{test_tube,toy}/1.jpg", {}, {"all": "test_tube 1, toy 1"}),
    "own subfolders": ("cat/{mon,tue,wed}/1.jpg dog/{thu,fri,sat}/1.jpg", {}, PETS),
    "no_label": (f"{CLASSES} no_label/7.jpg", {"synsets.txt": "cat\ndog"}, PETS),
    "unlabelled pool": (f"data/{CLASSES} Unlabeled/{{a,b}}/{MANY}.jpg", {}, PETS),
    "a calibre": ("{.22,9mm}/1.jpg", {}, {"all": ".22 1, 9mm 1"}),
    "hidden copies": (f"{CLASSES} cat/.ipynb_checkpoints/1.jpg .trash/1.jpg", {}, PETS),
    "masks by extension": (f"{CLASSES} !{{cat,dog}}/{{1,2,3}}.png", {}, PETS),
    "masks by suffix": (f"{CLASSES} !{{cat,dog}}/{{1,2,3}}_mask.png !cat/1_mask_1.png", {}, PETS),
    "masks in subfolders": ("{cat,dog}/img/{1,2,3}.png !{cat,dog}/masks/{1,2,3}.png", {}, PETS),
    "masks in a tree of their own": (f"images/{CLASSES} !GroundTruth/{CLASSES}", {}, PETS),
    "masks beside classes": (f"{CLASSES} !ground_truth/dog/{{1,2,3}}_gt.png", {}, PETS),
    "masks by another word": (f"{CLASSES} !{{cat,dog}}/{{1,2,3}}_m.png", {}, PETS),
    "masks by a prefix": ("{cat,dog}/image_{1,2,3}.jpg !{cat,dog}/mask_{1,2,3}.png", {}, PETS),
    "masks by their looks": ("{cat,dog}/rgb/{1,2,3}.jpg !{cat,dog}/binary/{1,2,3}.png", {}, PETS),
    "numbers first": (FLAT, {"a.txt": rows("", "{k} img/{n}.jpg")}, {"all": "0 3, 1 3"}),
    "a column of names": (FLAT, {"a.csv": rows("id,label,label_name", "{n},{k},{c}")}, PETS),
    "a table in each class": (
        CLASSES,
        {"cat/a.csv": "id,class\n1,0\n2,0\n3,0", "dog/a.csv": "id,class\n1,1\n2,1\n3,1"},
        {"all": "0 3, 1 3"},
    ),
    "flat drawings": ("!{mask,hat}/1{,_b}.png", {}, {"all": "hat 2, mask 2"}),
    "face masks": ("{mask,bare}/{1,2}.jpg", {}, {"all": "bare 2, mask 2"}),
    "photos of one stem": ("{cat,dog}/1.{jpg,png,bmp}", {}, PETS),
    "names": ("train/{cat,dog}.{0,1,2}.jpg test1/{1,2}.jpg", {}, {"train": "cat 3, dog 3"}),
    "names of several words": (
        "{big_cat,hot~dog}{_1,2,~(3)}.jpg",
        {},
        {"all": "big_cat 3, hot dog 3"},
    ),
    "names with hashes": ("images/{cat,dog}_{fe12ab,0a1b2c,c3d4e5}.jpg", {}, PETS),
    "a table over batches": (
        "b{1/1,1/2,1/4,2/3,2/5,2/6}.jpg",
        {"a.csv": rows("id,label", "{n},{c}")},
        PETS,
    ),
    "lost zeros": ("img/00{1,2,3,4,5,6}.jpg", {"a.csv": rows("Image ID,class", "{n}.0,{c}")}, PETS),
    "an unusual id column": (FLAT, {"a.csv": rows("nr,label", "{n},{c}")}, PETS),
    "ids beside masks": (
        f"{FLAT} !img/{{1,2,3,4,5,6}}.png",
        {"a.csv": rows("id,label", "{n},{c}")},
        PETS,
    ),
    "a column of masks": (
        f"{FLAT} !masks/{{1,2,3,4,5,6}}.png",
        {"a.csv": rows("image,mask,label", "img/{n}.jpg,masks/{n}.png,{c}")},
        PETS,
    ),
    "a table for each set": (
        "Set~{1,2}/00{1,2,3,4,5,6}.jpg",
        {f"Labels of set {n}.csv": rows("id,class", "{n},{c}") for n in (1, 2)},
        {"all": "cat 6, dog 6"},
    ),
    "a table in a sibling folder": (
        FLAT,
        {"meta/a.tsv": rows("file\tlabel", "{n}.jpg\t{c}")},
        PETS,
    ),
    "one name in each class": (
        CLASSES,
        {"a.csv": "file,class\n" + "\n".join(expand("{1,2,3}.jpg;{cat,dog}")).replace(";", ",")},
        PETS,
    ),
    "label first": (
        "{cat/a,dog/b}{1,2,3}.jpg",
        {"a.csv": "cat, cat/a1\ncat, cat/a2\ndog, dog/b1"},
        PETS,
    ),
    "uploads": (
        FLAT,
        {"a.csv": rows("id,image,choice", "{n},/data/upload/1/0a1b2c3{n}-{n}.jpg,{c}")},
        PETS,
    ),
    "local files": (
        "my~img/{1,2,3,4,5,6}.jpg",
        {"a.csv": rows("image,choice", "/data/local-files/?d=my%20img/{n}.jpg,{c}")},
        PETS,
    ),
    "URLs": (FLAT, {"a.csv": rows("url,label", "s3://bucket/img/{n}.jpg,{c}")}, PETS),
    "lists of one": (FLAT, {"a.csv": rows("path,labels", "img/{n}.jpg,['{c}']")}, PETS),
    "a list with spaces": (
        "my~img/a~({1,2,3,4,5,6}).jpg",
        {"list.txt": rows("# path label", "my img/a ({n}).jpg big {c}")},
        {"all": "big cat 3, big dog 3"},
    ),
    "a list over class folders": (
        CLASSES,
        {"all.txt": "cat/1.jpg 0\ncat/2.jpg 0\ndog/1.jpg 1"},
        PETS,
    ),
    "lists of parts": (
        "img/{cat,dog}/{1,2,3,4}.jpg",
        {
            "meta/train.txt": "\n".join(expand("{cat,dog}/{1,2,3}")),
            "meta/test.txt": "cat/4\ndog/4",
        },
        SPLIT,
    ),
    "a table and lists of parts": (
        "img/{1,2,3,4,5,6,7,0}.jpg",
        {
            "labels.csv": rows("path,label", "{n}.jpg,{c}", range(8)),
            "train.txt": rows("", "{n}.jpg"),
            "test.txt": "0.jpg\n7.jpg",
        },
        SPLIT,
    ),
    "names in lines": (
        FLAT,
        {"a.txt": rows("", "img/{n}.jpg {k}"), "classes.txt": "cat\ndog"},
        PETS,
    ),
    "names with numbers": (
        FLAT,
        {"a.csv": rows("path,label", "{n}.jpg,{k}"), "classes.csv": "name,number\ndog,1\ncat,0"},
        PETS,
    ),
    "names in JSON": (
        FLAT,
        {"a.csv": rows("path,label", "{n}.jpg,{k}"), "label_map.json": '{"1": "dog", "0": "cat"}'},
        PETS,
    ),
    "lists that are no names": (
        "img/a{1,2,3,4,5,6,7,0}.jpg",
        {"train_labels.txt": rows("", "a{n} {k}"), "test_labels.txt": "a0 0\na7 1"},
        {"train": "0 3, 1 3", "test": "0 1, 1 1"},
    ),
    "units and totals": (
        FLAT,
        {"a.csv": "path,a,b\n,(yes),(yes)\n1.jpg,1.0,0\n2.jpg,,TRUE\nTotal,1,1"},
        {"all": "a 1, b 1"},
    ),
    "a table over names": (
        "{a,b}_{1,2,3}.jpg",
        {"a.csv": "path,kind\na_1.jpg,x\na_2.jpg,y\nb_1.jpg,y"},
        {"all": "x 1, y 2"},
    ),
    "tables that add a test part": (
        f"train/{CLASSES} test/{{7,8}}.jpg",
        {"train.csv": "path,label\ncat/1.jpg,cat", "test.csv": "id,label\n7,cat\n8,dog"},
        SPLIT,
    ),
    "a phase": (
        "img/{1,2,3,4,5,6,7,0}.jpg",
        {
            "a.csv": rows("path,label,phase", "{n}.jpg,{c},train")
            + "\n0.jpg,cat,test\n7.jpg,dog,test"
        },
        SPLIT,
    ),
    "is_valid": (
        "img/{1,2,3,4,5,6,7,0}.jpg",
        {"a.csv": rows("name,kind,is_valid", "{n}.jpg,{c},False") + "\n0.jpg,cat,True"},
        {"train": "cat 3, dog 3", "val": "cat 1"},
    ),
    "a table that repeats the folders": (
        CLASSES,
        {"a.csv": "path,n,w\ncat/1.jpg,0,3\ndog/1.jpg,1,3"},
        PETS,
    ),
    "other files": (
        CLASSES,
        {
            "README.txt": "Pets\ncat/1.jpg shows a cat, as the others do.",
            "history.csv": "epoch,loss\n1,0.5\n2,0.4\n3,0.3",
            "broken.json": '{"a": ',
            "package.json": '{"name": "pets", "files": ["a"]}',
            "class_labels.json": '["cat", "dog"]',
            "labels.txt": "0 cat\n1 dog",
            "cat/1.txt": "0 0.5 0.5 0.1 0.1",
        },
        PETS,
    ),
    "answers for the test folder": (
        f"train/{CLASSES} test/{{7,8}}.jpg",
        {"out.csv": "path,label\ntest/7.jpg,cat\ntest/8.jpg,dog"},
        {"train": "cat 3, dog 3"},
    ),
    "spellings": (
        FLAT,
        {"a.csv": "id,label\n1,cat\n2,Cat\n3,CAT\n4,9 mm\n5,9mm\n6,9 mm"},
        {"all": "9 mm 3, cat 3"},
    ),
    "spellings in parts": (f"train/{CLASSES} test/{{Cat,DOG}}/9.jpg", {}, SPLIT),
    "numbers": (
        FLAT,
        {"a.csv": "path,label\n1.jpg,1\n2.jpg,1.0\n3.jpg,#N/A\n4.jpg,1.00\n5.jpg,2.0"},
        {"all": "1 3, 2.0 1"},
    ),
    "versions and letters": (
        "{1.1,1.10,a,A,7,007}/1.jpg",
        {},
        {"all": "007 1, 1.1 1, 1.10 1, 7 1, A 1, a 1"},
    ),
    "names that share words": (
        FLAT,
        {"a.csv": 'id,label\n1,bull terrier\n2,terrier\n3,fox terrier\n4,"fox, red"'},
        {"all": "bull terrier 1, fox terrier 1, fox, red 1, terrier 1"},
    ),
    "Windows-1252": (
        FLAT,
        {"a.csv": rows("path;label", "{n}.jpg;é{c}").encode("cp1252")},
        {"all": "écat 3, édog 3"},
    ),
    "UTF-16": (FLAT, {"a.txt": rows("path\tlabel", "{n}.jpg\t{c}").encode("utf-16")}, PETS),
}

TWO_LEVELS = {"all": "cat 6, dog 6"}
COCO = '{"images": [{"file_name": "1.jpg"}], "annotations": [], "categories": []}'
REFUSED = {
    "a figure": (f"data/{CLASSES} doc/images/a.jpg", {}, "data, doc may be no class", PETS),
    "figures among classes": (f"{CLASSES} docs/a.jpg", {}, "docs may be no class", PETS),
    "a small neighbour": (
        f"pets/{{cat,dog}}/{MANY}.jpg talk/a.jpg",
        {},
        "nearly all",
        {"all": "cat 12, dog 12"},
    ),
    "a set further down": (
        f"leaves/{MANY}.jpg spots/x/train/{CLASSES} spots/x/test/{{cat,dog}}/9.jpg",
        {},
        "parts of its own",
        SPLIT,
    ),
    "sites": (f"{{north,south}}/{CLASSES}", {}, "subfolders that they share", TWO_LEVELS),
    "sites with wrappers": (f"{{north,south}}/jpg/{CLASSES}", {}, "they share", TWO_LEVELS),
    "a site that lacks a class": (
        f"{{north,south}}/{CLASSES} north/fox/1.jpg",
        {},
        "they share",
        {"all": "cat 6, dog 6, fox 1"},
    ),
    "days": ("{cat,dog}/{mon,tue,wed}/1.jpg", {}, "they share", PETS),
    "folds": (
        f"fold{{1,2}}/train/{CLASSES} fold1/val/cat/9.jpg",
        {},
        "they share",
        {"train": "cat 6, dog 6", "val": "cat 1"},
    ),
    "test among classes": (f"{CLASSES} test/1.jpg", {}, "a class or a part", PETS),
    "test and control": (
        "{test,control}/{1,2}.jpg",
        {},
        "a class or a part",
        {"all": "control 2, test 2"},
    ),
    "classes named like parts": ("{cat,dog}_{train,test}/1.jpg", {}, "named like parts", None),
    "a folder or names": ("pets/{cat,dog}_{1,2,3}.jpg", {}, "start each name", PETS),
    "batches": ("images_part_{1,2}/{1,2}.jpg", {}, "may be no class", None),
    "train beside one folder": (
        "train/{cat,dog}.{1,2,3}.jpg unseen/1.jpg",
        {},
        "a class or a part",
        {"train": "cat 3, dog 3"},
    ),
    "an unknown kind of JSON": (
        CLASSES,
        {"a.json": '{"x": ["1.jpg", "2.jpg", "3.jpg"]}'},
        "a.json",
        PETS,
    ),
    "YAML": (CLASSES, {"a.yaml": rows("", "{n}.jpg: {c}")}, r"\.yaml files", PETS),
    "a list of other images": (CLASSES, {"labels.txt": rows("", "x{n} {c}")}, "labels.txt", PETS),
    "ids of other images": (CLASSES, {"a.csv": rows("image_id,dx", "x{n},{c}")}, "a.csv", PETS),
    "tags with commas": (FLAT, {"a.csv": 'id,label\n1,"a,b"\n2,"b,c"'}, "multi-label", None),
    "numbered tags": (FLAT, {"a.csv": "id,target\n1,16 0\n2,5"}, "multi-label", None),
    "cameras": ("{IMG,DSC}_{1,2,3}.jpg", {}, "no labels", None),
    "segmentation": (f"{FLAT} !masks/{{1,2,3,4,5,6}}.png", {}, "no labels.* 6 masks", None),
    "sibling spellings": (
        "{Cat,cat}/{1,2}.jpg dog/1.jpg",
        {},
        "one class or several",
        {"all": "cat 4, dog 1"},
    ),
    "genotypes": (
        FLAT,
        {"a.csv": "path,label\n1.jpg,Aa\n2.jpg,AA"},
        "one class or",
        {"all": "AA 1, Aa 1"},
    ),
    "units": (
        FLAT,
        {"a.csv": "path,label\n1.jpg,5 mWh\n2.jpg,5 MWh"},
        "one class or",
        {"all": "5 MWh 1, 5 mWh 1"},
    ),
    "columns": (
        FLAT,
        {"a.csv": rows("path,x,y,type", "{n}.jpg,{k},{n},{c}")},
        "'x', 'y', 'type'",
        PETS,
    ),
    "flags beside a label": (
        FLAT,
        {"a.csv": "path,pet,in,out\n1.jpg,a,1,0\n2.jpg,b,0,1\n3.jpg,b,0,1"},
        "'pet', 'in,out'",
        {"all": "in 1, out 2"},
    ),
    "a column beside folders": (
        "{mon/1,mon/2,mon/4,tue/3,tue/5,tue/6}.jpg",
        {"a.csv": rows("id,dx", "{n},{c}")},
        "'dx'",
        PETS,
    ),
    "columns by spaces": (FLAT, {"a.csv": rows("", "img/{n}.jpg  0.{k}   {c}")}, "by spaces", PETS),
    "a table of other images": (
        CLASSES,
        {"a.csv": rows("id,label", "x{n},{c}")},
        "a.csv lists no",
        PETS,
    ),
    "a table of lost images": (
        CLASSES,
        {"a.csv": rows("path,label", "x{n}.jpg,{c}")},
        "No row of",
        PETS,
    ),
    "a broken table": (
        CLASSES,
        {"a.csv": rows("path,label", '"{n}.jpg,{c}', [1, 2, 3])},
        "quotation",
        PETS,
    ),
    "an old workbook": (CLASSES, {"labels.xls": b"\xd0\xcf"}, r"\.xls files", PETS),
    "broken JSON": (CLASSES, {"labels.json": '[{"image": '}, "no JSON list", PETS),
    "a contradiction": (
        CLASSES,
        {"a.csv": "path,label\n" + "\n".join(expand(f"{CLASSES};dog")).replace(";", ",")},
        "calls it 'dog'",
        PETS,
    ),
    "a table of a few": (
        f"{CLASSES}",
        {"a.csv": "path,label\ncat/1.jpg,old\ndog/1.jpg,young"},
        "4 images are not in",
        PETS,
    ),
    "two tables": (
        FLAT,
        {"a.csv": rows("path,label", "{n}.jpg,{c}"), "b.csv": rows("path,label", "{n}.jpg,{k}")},
        "several sets",
        PETS,
    ),
    "two copies": (
        f"big/{FLAT} small/{FLAT}",
        {"a.csv": rows("id,label", "{n},{c}")},
        "ambiguous",
        PETS,
    ),
    "names that fall short": (
        FLAT,
        {"a.txt": rows("", "img/{n}.jpg {n}"), "classes.txt": "cat\ndog"},
        "no name for the label 2",
        {"all": "1 1, 2 1, 3 1, 4 1, 5 1, 6 1"},
    ),
    "another script": (
        FLAT,
        {"a.csv": "path,label\n1.jpg,кот\n2.jpg,пёс".encode("cp1251")},
        "unknown encoding",
        {"all": "кот 1, пёс 1"},
    ),
    "tags": (
        FLAT,
        {"a.csv": "image,kind\n1.jpg,clear wood\n2.jpg,clear wood lake\n3.jpg,clear farm wood"},
        "multi-label",
        {"all": "clear farm wood 1, clear wood 1, clear wood lake 1"},
    ),
    "COCO": (FLAT, {"instances.json": COCO}, "COCO", None),
    "DICOM": (
        "",
        {"cat/1.dcm": bytes(128) + b"DICM"},
        r"DICOM, and \.dcm files are not read",
        None,
    ),
}


@pytest.mark.parametrize("archive", [None, "gztar"])
@pytest.mark.parametrize("layout", ONE_READING)
def test_one_reading_is_used(tmp_path, layout, archive):
    images, texts, expected = ONE_READING[layout]
    root = write(tmp_path / "pets", images, texts)
    assert read(shutil.make_archive(root, archive, root) if archive else root) == expected


@pytest.mark.parametrize("layout", REFUSED)
def test_a_refusal_names_the_cause_and_its_offers_work(tmp_path, layout):
    images, texts, cause, wanted = REFUSED[layout]
    with pytest.raises(DataError, match=cause) as refusal:
        read(root := write(tmp_path, images, texts))
    assert wanted in [*follow(root, str(refusal.value)), None]


def test_the_first_note_says_how_the_data_was_read_and_the_rest_what_was_not(tmp_path):
    images = f"{FLAT} !img/1.png img/{{7,8}}.jpg .old/1.jpg"
    root = write(tmp_path, images, {"a.csv": rows("path,dx", "{n}.jpg,{c}"), "a.raw": ""})
    with open_dataset(root, ReadOptions(exclude="8.*")) as dataset:
        first, *rest = dataset.notes
    assert first == f"Read 6 images in the classes cat, dog, from the column 'dx' of {root}/a.csv."
    named = [note.removesuffix(".").rpartition(f"{root}/")[2] for note in rest]
    assert sorted(named) == [".old/1.jpg", "a.raw", "img/1.png", "img/7.jpg", "img/8.jpg"]
    assert all(note.startswith("Left out 1 ") for note in rest)


@pytest.mark.parametrize(
    ("group", "classes"),
    [("{group}/*/*", "cat 6, dog 6"), ("{group}/*", "north 6, south 6")],
)
def test_the_level_that_gives_the_groups_is_not_the_classes(tmp_path, group, classes):
    assert read(write(tmp_path, f"{{north,south}}/{CLASSES}", {}), group=group) == {"all": classes}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"include": "*.JPG"}, "cat 3, dog 3"),
        ({"exclude": "old"}, "cat 3, dog 3"),
        ({"exclude": "/old"}, "cat 4, dog 3"),
        ({"exclude": ["cat/*/*.png", "[12].*"]}, "cat 1, dog 1"),
        ({"exclude": "c*.png"}, "cat 4, dog 3"),
        ({"include": ["/cat/**/*.png", "dog/"]}, "cat 1, dog 3"),
    ],
)
def test_globs_choose_files(tmp_path, options, expected):
    assert read(write(tmp_path, f"{CLASSES} cat/old/4.png", {}), **options) == {"all": expected}


@pytest.mark.parametrize("line", ["img/{n}.jpg,{c}", "{n},{c}"])
@pytest.mark.parametrize("given", ["", "a.csv"])
def test_globs_choose_rows_and_keep_the_table(tmp_path, line, given):
    root = write(tmp_path, FLAT, {"a.csv": rows("id,label", line)})
    assert read(root / given, include="[1-4].jpg") == {"all": "cat 3, dog 1"}


@pytest.mark.parametrize(
    ("line", "namesake"),
    [
        ("img/{n}.jpg,{c}", "last_year/img/1.jpg"),
        ("{n}.jpg,{c}", "last_year/1.jpg"),
        ("{n},{c}", "last_year/1.jpg"),
        ("/home/me/img/{n}.jpg,{c}", "last_year/1.jpg"),
        ("{n},{c}", "last_year/{1,2,3}.jpg"),
    ],
)
def test_a_missing_file_is_not_replaced_by_a_namesake(tmp_path, load, line, namesake):
    numbers = ",".join(map(str, range(2, 31)))
    table = {"a.csv": rows("id,label", line, range(1, 31))}
    loaded = load(write(tmp_path, f"img/{{{numbers}}}.jpg {namesake}", table) / "a.csv")
    assert len(loaded.names) == 29 and not any("last_year" in name for name in loaded.names)
    assert "no such file" in loaded.skipped[0].reason


@pytest.mark.parametrize(
    ("given", "known", "expected"),
    [
        ("OK,Not~OK", ["ok", "not  ok"], "not  ok 1, ok 1"),
        ("1.0,2", ["1", "2.0"], "1 1, 2.0 1"),
        ("1.1,a", ["1.10", "A"], "1.1 1, a 1"),
        ("Cat,cat", ["Cat", "cat"], "Cat 1, cat 1"),
        ("images,test", ["images", "test"], "images 1, test 1"),
    ],
)
def test_names_map_onto_stored_classes(tmp_path, given, known, expected):
    assert read(write(tmp_path, f"{{{given}}}/1.jpg", {}), known) == {"all": expected}


def test_stored_names_come_before_the_choice_of_classes_and_are_never_guessed(tmp_path):
    root = write(tmp_path, "{CAT,Dog}/1.jpg", {})
    assert read(root, ["cat", "dog"], classes=("cat",)) == {"all": "cat 1"}
    assert read(root, ["cat", "dog"], class_names="exact") == {"all": "CAT 1, Dog 1"}
    with pytest.raises(DataError, match="'CAT' fits the task's classes cat, Cat"):
        read(root, ["Cat", "cat"])


def test_a_glob_for_the_masks_alone_keeps_them(tmp_path):
    root = write(tmp_path, "photo/{1,2}.jpg !sketch/{1,2}.png", {})
    assert read(root) == {"all": "photo 2"}
    assert read(root, include=["photo", "sketch"]) == {"all": "photo 2, sketch 2"}


def test_a_task_that_was_learned_with_numbers_keeps_them(tmp_path):
    root = write(tmp_path, *ONE_READING["names in lines"][:2])
    assert read(root, ["0", "1"]) == {"all": "0 3, 1 3"}
