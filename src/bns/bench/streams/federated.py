"""F-EMNIST and F-CelebA, the streams that come as LEAF files."""

from contextlib import closing
from pathlib import Path

import msgspec

from bns.bench.streams.reading import Reader, TaskImages, leaf_files
from bns.core.errors import DataError
from bns.core.images import Images
from bns.data.files import File, Tree, reading

_CELEBRITIES = 10


class _Person(msgspec.Struct):
    x: list[str]
    y: list[int]


class _People(msgspec.Struct):
    users: list[str]
    user_data: dict[str, _Person]


def femnist(path: Path, reader: Reader, most: int | None = None) -> list[TaskImages]:
    with closing(Tree(path)) as tree:
        return [
            TaskImages(train.path.stem, reader.leaf(train, tree), reader.leaf(test, tree))
            for train, test in leaf_files(tree)[:most]
        ]


def fceleba(folder: Path, reader: Reader) -> list[TaskImages]:
    """The LEAF files name their pictures, which may lie anywhere under the folder."""
    pictures = {path.name: path for path in folder.rglob("*")}
    files = leaf_files(Tree(folder))[0]

    def people(file: File) -> _People:
        with reading(file, msgspec.DecodeError):
            return msgspec.json.decode(file.read(), type=_People)

    def images(file: File, listed: _People, user: str) -> Images:
        if (person := listed.user_data.get(user)) is None:
            raise DataError(f"{file} lacks the user {user!r}. Use the files of one LEAF split.")
        if missing := [name for name in person.x if name not in pictures]:
            raise DataError(
                f"{file} lists {missing[0]}, which is not under {folder}. Put CelebA's "
                "img_align_celeba folder there; its images may not be redistributed."
            )
        return reader.whole(([pictures[name] for name in person.x], person.y))

    train, test = map(people, files)
    return [
        TaskImages(user, images(files[0], train, user), images(files[1], test, user))
        for user in train.users[:_CELEBRITIES]
    ]
