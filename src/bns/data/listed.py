"""Images that a table names by their path."""

from bns.data.files import File, Tree
from bns.data.parts import part_mentioned, part_named
from bns.data.prepare import UnreadableError
from bns.data.samples import Part, Sample
from bns.data.wording import some


def listed_sample(
    listed: str, label: str | None, table: File, tree: Tree, part: Part = "all"
) -> Sample:
    found = tree.find(listed, table)
    # Kaggle has train/1.jpg and test/1.jpg, and lists both as "1".
    own = part_mentioned(table.path.name) if part == "all" else part
    if own == "train" and part_mentioned(listed) != "test":
        found = [file for file in found if "test" not in map(part_named, tree.folders(file))]
    if len(found) > 1:
        found = [f for f in found if own and own in map(part_mentioned, tree.folders(f))] or found
    if len(found) == 1:
        return Sample.of_file(found[0], label, part)
    error = UnreadableError(
        f"it could be {some(found)}; write the path from {table.path.name}"
        if found
        else f"there is no such file; paths start from the folder of {table.path.name}"
    )
    return Sample(listed or f"{table}: a row without an image", label, lambda: error, part)
