"""Which files count: not those that globs leave out, nor hidden ones, nor masks."""

import fnmatch
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from posixpath import commonpath

import numpy as np

from bns.data.decode import decode_each
from bns.data.files import File, Tree, is_image_name
from bns.data.prepare import Decoder
from bns.data.samples import Request, Sample
from bns.data.wording import left_out

_MASK_WORDS = r"(masks?|seg(mentation\w*)?|gt|ground.?truths?|annotations?|labels?|trimaps?)"
_MASK_WORD = re.compile(rf"(?<![a-z]){_MASK_WORDS}(?![a-z])", re.IGNORECASE)
_AFFIX = re.compile(rf"^({_MASK_WORDS}|ima?ge?)[\W_]|[\W_]([a-z]+|{_MASK_WORDS}_\d+)$", re.I)
_PAIRS_SEEN, _MASK_VALUES, _MASK_SHARE = 3, 8, 0.9
"""Of this many pairs, most must have a picture in which a few values fill nearly all."""


def matcher(globs: Sequence[str]) -> Callable[[str], bool]:
    """A glob matches any run of whole names in a path. A leading / ties it to the root."""

    def in_lines(path: str) -> str:
        """With one name on each line, * stays within a name."""
        return unicodedata.normalize("NFC", path).replace("\\", "/").replace("/", "\n")

    def translated(glob: str) -> str:
        names = [name for name in in_lines(glob).split("\n") if name not in ("", ".")]
        steps = ("(?:.*\n)*?" if n == "**" else fnmatch.translate(n)[4:-3] + "\n" for n in names)
        return (r"\A" if glob.startswith(("/", "./")) else "^") + "".join(steps)

    pattern = re.compile("|".join(map(translated, globs)), re.IGNORECASE | re.MULTILINE)
    return lambda path: bool(globs and pattern.search(in_lines(path) + "\n"))


class Scope:
    def __init__(self, tree: Tree, request: Request) -> None:
        self.tree, self.request = tree, request
        self._included, self._excluded = matcher(request.include), matcher(request.exclude)
        self._each_included = [matcher([glob]) for glob in request.include]

    def is_excluded(self, file: File) -> bool:
        return bool(self.request.exclude) and self._excluded(self.tree.within(file))

    def is_chosen(self, file: File) -> bool:
        """Of an image or a data file. A table of labels need not be included."""
        is_included = not self.request.include or self._included(self.tree.within(file))
        return is_included and not self.is_excluded(file)

    def is_photo(self, file: File) -> bool:
        return self.is_chosen(file) and not self._is_mask(file)

    def _is_mask(self, file: File) -> bool:
        """Not if a glob of `--include` asks for it, and not for its photo."""
        if not (masks := self.tree.once(_masks)) or file not in masks:
            return False
        mask, photo = map(self.tree.within, (file, masks[file]))
        return not any(m(mask) and not m(photo) for m in self._each_included)

    def others(self) -> list[File]:
        """The files that are no images."""
        others = (file for file in self.tree.files if not is_image_name(file.path.name))
        return [file for file in others if not self.is_excluded(file)]

    def notes(self) -> list[str]:
        """The images that were passed over."""
        tree = self.tree
        hidden = [file for file in tree.hidden if is_image_name(file.path.name)]
        unchosen = [file for file in tree.images if not self.is_chosen(file)]
        masks = [file for file in tree.once(_masks) if self.is_chosen(file) and self._is_mask(file)]
        return [
            *left_out(unchosen, "image", "by --include or --exclude"),
            *left_out(hidden, "hidden image", "(rename what starts with a dot to use them)"),
            *left_out(masks, "mask", "of the photos"),
        ]


def _masks(tree: Tree) -> dict[File, File]:
    """Each mask with its photo, whose name it has but for a word, a folder or the extension."""
    namesakes = defaultdict(list)
    for file in tree.images:
        namesakes[_AFFIX.sub("", file.path.name.rpartition(".")[0])].append(file)
    kinds: dict[tuple[bool, str, str], list[tuple[File, File]]] = defaultdict(list)
    for bare, files in (item for item in namesakes.items() if len(item[1]) > 1):
        paths = [tree.within(file) for file in files]
        plain = [index for index, path in enumerate(paths) if not _MASK_WORD.search(path)]
        for index, path in enumerate(paths):
            *folders, name = path.split("/")
            is_named = bool(plain and _MASK_WORD.search(path))
            if is_named or not name.lower().endswith((".jpg", ".jpeg")):
                near = plain[:1] if is_named else (index - 1, (index + 1) % len(files))
                photo = max(near, key=lambda other: len(commonpath([path, paths[other]])))
                kind = is_named, "".join(folders[-1:]), name.replace(bare, "")
                kinds[kind].append((files[index], files[photo]))
    return dict(
        pair for kind, pairs in kinds.items() if _are_masks(pairs, kind[0]) for pair in pairs
    )


def _are_masks(pairs: list[tuple[File, File]], are_named: bool) -> bool:
    """By their pixels, as classes may be named `mask` and `bare`, and photos share names."""

    def is_mask(pair: tuple[File, File]) -> bool:
        mask, photo = (look for _, look in decode_each(map(Sample.of_file, pair), _look))
        if isinstance(mask, Exception) or isinstance(photo, Exception) or mask[0] < _MASK_SHARE:
            return False
        is_converted = pair[0].path.with_suffix("") == pair[1].path.with_suffix("")
        if are_named or (is_converted and mask[1] == photo[1]):
            return 1 - mask[0] < (1 - photo[0]) / 2
        return mask[0] > 2 * photo[0] and mask[1] == photo[1]  # Only its looks speak for it.

    seen = pairs[:: len(pairs) // _PAIRS_SEEN + 1]
    return sum(map(is_mask, seen)) > len(seen) / 2


def _look(source: Decoder) -> tuple[float, tuple[int, ...]]:
    """The share of the picture that its commonest values fill, and its size."""
    picture = source.decode(None)
    values = np.atleast_3d(np.asarray(getattr(picture, "values", picture)))
    sample = values[:: len(values) // 100 + 1, :, :3].sum(axis=2)
    counts = np.sort(np.unique(sample, return_counts=True)[1])
    return counts[-_MASK_VALUES:].sum() / sample.size, values.shape[:2]
