"""Labels in the images' paths: the names of their folders, or the start of their own."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from bns.data.files import File, Tree
from bns.data.groups import group_name, group_reader, wants_column
from bns.data.labels import class_name
from bns.data.parts import is_generic, part_mentioned, part_of_folder
from bns.data.samples import Part, Reading, Request, Sample
from bns.data.spelling import matching
from bns.data.unclear import Choice, UnclearError
from bns.data.wording import glob_of, left_out, some

PATH_SOURCES = ("folders", "top-folders", "subfolders", "names")
BY_NAMES = "the start of their file names"
_UNLABELLED = re.compile(r"_?(no.?label$|(un|not.?)(label+ed|sorted)|to.?(label|sort)$)", re.I)
_NAME_START = re.compile(r"(\D*?)(?:[\W_]*\d+|[\W_]+[0-9a-f]{6,})(?![^\W_])")
_CAMERA = re.compile(r"_?(ima?ge?|dsc[fn]?|dji|gopr|pxl|p|pic|photo|frame|screen.?shot)", re.I)
_NEARLY_ALL = 0.9


class _Folder(NamedTuple):
    files: list[File]
    rest: tuple[str, ...]
    """The names on its path that are not yet explained as a wrapper or a part."""
    part: Part = "all"


_Tops = dict[str, list[_Folder]]


def read_paths(images: Iterable[File], tree: Tree, request: Request) -> Reading:
    """Images that lie in no class folder come back without a label."""
    by_path = defaultdict(list)
    for file in images:
        by_path[tree.folders(file)].append(file)
    unlabelled = [path for path in by_path if any(map(_UNLABELLED.match, path))]
    loose = [Sample.of_file(file) for path in unlabelled for file in by_path.pop(path)]
    folders = [_Folder(files, path) for path, files in by_path.items()]

    while not (parts := _parts(_tops(folders), tree, request)) and _wrapper(folders):
        folders = _down(folders)
    folders, main, strays = _divide(folders, parts)
    notes = left_out(strays, "image", "outside the train, val and test folders")
    tops = _tops(folder for folder in folders if folder.part == main)
    is_one_class = len(tops) == 1 and (not is_generic(*tops) or _are_known(tops, request))
    if request.labels == "names" or (len(tops) < 2 and not request.labels):
        named, is_sure = _by_names(folders, main)
        if request.labels or (is_sure and not is_one_class):
            return Reading(named + loose, BY_NAMES, notes)
        if is_sure and not _are_known(tops, request):
            raise UnclearError(
                f"{tree.root}: the class may be the folder {some(tops)}, or start each name.",
                [{"labels": "names"}, {"labels": "folders"}],
            )

    folders = folders if parts else _parts_below(folders)
    level = _level(tops if parts else _tops(folders), tree, request)
    has_classes = len(tops) > 1 or is_one_class or request.labels == "top-folders"
    samples = []
    for files, rest, part in folders:
        label = class_name(rest[level], files[0]) if has_classes and rest[level:] else None
        samples += [Sample.of_file(file, label, part) for file in files]
    if nested := {folder.rest[level]: None for folder in folders if folder.rest[level + 1 :]}:
        notes.append(f"Subfolders count as part of their class: {some(nested)}.")
    return Reading(samples + loose, f"the names of their {'sub' * level}folders", notes)


def _tops(folders: Iterable[_Folder]) -> _Tops:
    tops: _Tops = {}
    for folder in folders:
        if folder.rest:
            tops.setdefault(folder.rest[0], []).append(folder)
    return tops


def _size(*tops: Iterable[_Folder]) -> int:
    return sum(len(folder.files) for top in tops for folder in top)


def _is_nested(top: list[_Folder]) -> bool:
    return _size(folder for folder in top if folder.rest[1:]) > _size(top) / 2


def _wrapper(folders: list[_Folder]) -> str | None:
    """The only folder, if it holds further folders rather than the images of one class."""
    tops = _tops(folders)
    return next((name for name, top in tops.items() if len(tops) == 1 and _is_nested(top)), None)


def _down(folders: list[_Folder]) -> list[_Folder]:
    return [folder._replace(rest=folder.rest[1:]) for folder in folders]


def _are_known(tops: _Tops, request: Request) -> bool:
    return bool(request.known) and all(matching(n, request.known) in request.known for n in tops)


def _parts(tops: _Tops, tree: Tree, request: Request) -> dict[str, Part]:
    """The top folders that are parts. `train` beside `bus` and `car` is a class."""
    named = {name: part for name in tops if (part := part_of_folder(name))}
    mentioned = {name: part for name in tops if (part := part_mentioned(name))}
    is_nested = any(_is_nested(tops[name]) for name in named or mentioned)
    is_one_each = len(set(mentioned.values())) == len(mentioned) > 1
    if not named and is_one_each and (is_nested or len(mentioned) == len(tops)):
        named = mentioned
    others = [name for name in tops if name not in named]
    if _are_known(tops, request):
        return {}
    if len(set(named.values())) != 1 or all(map(is_generic, others)):
        return named
    if is_nested and "train" not in named.values():
        return named
    words = {name.lower() for name in named}
    is_class = not is_nested and (words == {"valid"} or (words == {"train"} and len(others) > 1))
    if is_class or request.labels == "top-folders":
        return {}
    reason = f"{some(named)} may be a class or a part, as it lies beside {some(others)}"
    raise _unclear(reason, tops, list(named), tree)


def _divide(
    folders: list[_Folder], parts: dict[str, Part]
) -> tuple[list[_Folder], Part, list[File]]:
    """The folders by their parts and without wrappers, the main part, and the images in none."""
    divided: dict[Part, list[_Folder]] = defaultdict(list)
    strays = []
    for folder in folders:
        if folder.rest and folder.rest[0] in parts:
            divided[parts[folder.rest[0]]] += _down([folder])
        elif "train" in parts.values() or (parts and not folder.rest):
            strays += folder.files
        else:
            divided["train" if parts else "all"].append(folder)
    found: list[_Folder] = []
    for part in "all", "train", "val", "test":
        # The first part shows what is a wrapper: another may just have a single class.
        while (name := _wrapper(divided[part])) and name not in _tops(found):
            divided[part] = _down(divided[part])
        found += [folder._replace(part=part) for folder in divided[part]]
    return found, found[0].part if found else "all", strays


def _parts_below(folders: list[_Folder]) -> list[_Folder]:
    """As cat/train and cat/test, if every top folder has such."""
    divided = [
        _Folder(files, (rest[0], *rest[2:]), part)
        if (part := part_of_folder("".join(rest[1:2])))
        else _Folder(files, rest)
        for files, rest, _ in folders
    ]
    tops = _tops(divided).values()
    return divided if all(any(folder.part != "all" for folder in top) for top in tops) else folders


def _level(tops: _Tops, tree: Tree, request: Request) -> int:
    """How far below the top folders the classes lie."""
    if request.labels == "top-folders" or len(tops) < 2 or _are_known(tops, request):
        return 0
    level, size = 1, _size(*tops.values())
    deep = [folder for top in tops.values() for folder in top if folder.rest[1:]]
    while len({f.rest[level] for f in deep}) == 1 and all(f.rest[level + 1 :] for f in deep):
        level += 1  # As in north/images/cat.
    if request.labels == "subfolders":
        return level
    holders = Counter(sub for _, sub in {(folder.rest[0], folder.rest[level]) for folder in deep})
    shared = [folder for folder in deep if holders[folder.rest[level]] > 1]
    if len(subs := sorted({f.rest[level] for f in shared})) > 1 and _size(shared) > size / 2:
        (file, *_), rest, _ = shared[0]
        if request.group and not wants_column(request.group):
            group = group_reader(request.group)(tree.within(file)).split("/")
            if (is_sub := group_name(rest[level]) in group) or group_name(rest[0]) in group:
                return 0 if is_sub else level
        raise UnclearError(
            f"{tree.root}: the classes may be the folders {some(tops)}, or the subfolders that "
            f"they share, {some(subs)}.",
            [{"labels": "subfolders"}, {"labels": "top-folders"}],
        )
    in_parts = [part for name in tops if (part := part_mentioned(name))]
    largest = max(tops, key=lambda name: _size(tops[name]))
    if odd := list(filter(is_generic, tops)):
        raise _unclear(f"{some(odd)} may be no class, going by the name", tops, odd, tree)
    holds: dict[tuple[str, ...], set[Part]] = defaultdict(set)
    for files, rest, _ in deep:
        if found := next(filter(part_of_folder, rest[1:]), None):
            path = tree.folders(files[0])
            holds[path[: path.index(found)]].add(part_of_folder(found) or "all")
    if sets := [glob_of(path) for path, its_parts in holds.items() if len(its_parts) > 1]:
        choices: list[Choice] = [{"include": (glob,)} for glob in sets]
        reason = f"{tree.root}: {some(sets)} has parts of its own, and may be the data set."
        raise UnclearError(reason, [*choices, {"labels": "top-folders"}])
    if len(in_parts) > len(tops) / 2 and len(set(in_parts)) > 1:
        raise _unclear(f"{some(tops)} are named like parts. Use train/CLASS", tops, [], tree)
    if len(_tops(_down(tops[largest]))) > 1 and _size(tops[largest]) > _NEARLY_ALL * size:
        raise _unclear(f"nearly all images lie in subfolders of {largest}", tops, [], tree)
    return 0


def _unclear(reason: str, tops: _Tops, odd: list[str], tree: Tree) -> UnclearError:
    """Offers all but the `odd` folders, each of the largest by itself, and all as classes."""

    def glob(name: str) -> str:
        path = tree.folders(tops[name][0].files[0])
        return glob_of(path[: len(path) - path[::-1].index(name)])

    choices: list[Choice] = [{"exclude": tuple(map(glob, odd))}] * (0 < len(odd) < len(tops) - 1)
    largest = sorted(tops, key=lambda name: -_size(tops[name]))[:4]
    choices += [{"include": (glob(name),)} for name in largest]
    return UnclearError(f"{tree.root}: {reason}.", [*choices, {"labels": "top-folders"}])


def _by_names(folders: list[_Folder], main: Part) -> tuple[list[Sample], bool]:
    """As cat.1.jpg and dog_2.jpg, and whether nearly all names are such."""

    def label(file: File) -> str | None:
        name = start[1] if (start := _NAME_START.match(file.path.stem)) else ""
        return None if _CAMERA.fullmatch(name) or part_of_folder(name) else class_name(name, file)

    samples = [Sample.of_file(file, label(file), f.part) for f in folders for file in f.files]
    counts = Counter(sample.label for sample in samples if sample.part == main)
    sizes = [size for name, size in counts.items() if name and size > 1]
    return samples, len(sizes) > 1 and sum(sizes) > _NEARLY_ALL * counts.total()
