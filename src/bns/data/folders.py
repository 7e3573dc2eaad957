"""Class folders: finds the parts and the classes among wrappers and subfolders."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from bns.core.errors import DataError
from bns.data.files import File, Tree, is_image_name
from bns.data.labels import class_name
from bns.data.parts import part_mentioned, part_named
from bns.data.samples import Part, Sample
from bns.data.wording import left_out, some

_NEARLY_ALL = 0.95


class _Image(NamedTuple):
    file: File
    folders: tuple[str, ...]
    """Those on its path that are not yet explained as a wrapper or a part."""

    def below(self, depth: int = 1) -> "_Image":
        return _Image(self.file, self.folders[depth:])

    def top(self) -> Path:
        return self.file.path.parents[len(self.folders) - 1]


def read_folders(tree: Tree, notes: list[str]) -> list[Sample]:
    """Images that lie in no class folder come back without a label."""
    others = [file for file in tree.files if not is_image_name(file.path.name)]
    notes += left_out(others, "file", "of a type that is not read as an image")

    images = [_Image(file, tree.folders(file)) for file in tree.images]
    while not (parts := _divide(images, notes)) and (wrapper := _wrapper(images)):
        images = _unwrap(images, wrapper)
    parts = parts or {"all": images}

    # Only the main part shows what is a wrapper: another may just have a single class.
    main = next(part for part in ("all", "train", "val", "test") if part in parts)
    while wrapper := _wrapper(parts[main]):
        parts = {part: _unwrap(members, wrapper) for part, members in parts.items()}
    notes += _check_depth(parts[main])
    return [
        Sample.of_file(file, class_name(folders[0], file) if folders else None, part)
        for part, members in parts.items()
        for file, folders in members
    ]


def _wrapper(images: list[_Image]) -> str | None:
    """The only folder, if it holds further folders rather than the images of one class."""
    inside = [image.folders for image in images if image.folders]
    deeper = sum(len(folders) > 1 for folders in inside)
    only_one = len({folders[0] for folders in inside}) == 1
    return inside[0][0] if only_one and deeper > len(inside) / 2 else None


def _unwrap(images: list[_Image], wrapper: str) -> list[_Image]:
    return [image.below() if image.folders[:1] == (wrapper,) else image for image in images]


def _divide(images: list[_Image], notes: list[str]) -> dict[Part, list[_Image]]:
    """The parts at this level, or none. `train` beside `bus` and `car` is a class."""
    inside = [image for image in images if image.folders]
    tops = {image.folders[0]: image for image in inside}
    nested = {image.folders[0] for image in inside if len(image.folders) > 1}
    named = {top: part for top in tops if (part := part_named(top))}
    mentioned = {top: part for top in tops if (part := part_mentioned(top))}
    if not named and len(set(mentioned.values())) == len(mentioned) > 1 and nested & {*mentioned}:
        named = mentioned

    parts: dict[Part, list[_Image]] = defaultdict(list)
    if named and (nested & {*named} or len(named) == len(tops)):
        if len(named) == 1 and len(tops) > 1 and (nested - {*named} or len(tops) > 2):
            raise DataError(
                f"{tops[next(iter(named))].top()} may be a class or a part, as it has subfolders "
                f"and lies beside {some([top for top in tops if top not in named])}. If it is a "
                "part, give its own path; if a class, move its images out of the subfolders."
            )
        strays = []
        for image in images:
            if image.folders and (part := named.get(image.folders[0])):
                # Unpacking often doubles a folder: train/train/cat.
                doubled = image.folders[1:2] == image.folders[:1] and len(image.folders) > 2
                parts[part].append(image.below(1 + doubled))
            else:
                strays.append(image.file)
        notes += left_out(strays, "image", "outside the train, val and test folders")
    elif len(tops) > 1 and all(len(i.folders) > 1 and part_named(i.folders[1]) for i in inside):
        for file, folders in images:  # cat/train and cat/test
            part = part_named(folders[1]) if folders else None
            parts[part or "train"].append(_Image(file, folders[:1] + folders[2:]))
    return parts


def _check_depth(images: list[_Image]) -> list[str]:
    """Subfolders belong to their class, unless that "class" looks like the whole dataset."""
    sizes = Counter(image.folders[0] for image in images if image.folders)
    deep = [image for image in images if len(image.folders) > 1]
    nested = {image.folders[0]: image for image in deep}
    if len(nested) == 1 and len(sizes) > 1 and len(deep) > _NEARLY_ALL * sizes.total():
        raise DataError(
            f"Nearly all images lie in subfolders of {deep[0].top()}. If those are the classes, "
            "give that path; if it is one class, move its images out of the subfolders."
        )
    return [f"Subfolders count as part of their class: {some(nested)}."] if nested else []
