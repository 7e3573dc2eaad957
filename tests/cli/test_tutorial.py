"""Runs the tutorial in a shell, on the default networks from the hub."""

import csv
import os
import re
import subprocess
import sys
from pathlib import Path

from shapes import pictures, write_folders

PAGE = Path(__file__).parents[2] / "docs/tutorial.md"


def test_the_tutorials_commands_work(tmp_path):
    folders = {
        "birds/train": (["finch", "robin"], 10),
        "birds/test": (["finch", "robin"], 2),
        "leaves": (["healthy", "spotted"], 10),
        "more-birds": (["finch", "robin"], 2),
        "new-photos": (["finch", "robin"], 2),
    }
    for seed, (folder, (classes, each)) in enumerate(folders.items()):
        # The first letter places a band: these put every class's at another height.
        letters = dict(zip("cdab", ["finch", "robin", "healthy", "spotted"], strict=True))
        wanted = [letter for letter in letters if letters[letter] in classes]
        images, labels = pictures(wanted, each, seed, side=96)
        write_folders(tmp_path / folder, images, [letters[letter] for letter in labels])

    script = "".join(re.findall(r"```sh\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.S))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path}
    del environment["BNS_ENCODER"]
    subprocess.run(["sh", "-ex", "-c", script], cwd=tmp_path, env=environment, check=True)

    with (tmp_path / "labels.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["label"] for row in rows] == [Path(row["path"]).parent.name for row in rows]
    assert len(rows) == 4
    assert (tmp_path / "report.html").stat().st_size
    assert (tmp_path / "birds.onnx").stat().st_size
