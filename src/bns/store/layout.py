"""The names in a model folder. A file with any other name is the user's, and is left alone."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

MANIFEST = PurePosixPath("bns-model.json")
WRITER_LOCK = PurePosixPath("writer.lock")
READERS_LOCK = PurePosixPath("readers.lock")
SET_ASIDE_PREFIX = "set-aside-"
"""Starts the name of a folder that a repair has filled, and that only the user may delete."""

LITTER = re.compile(r"\.DS_Store|\._.*|Thumbs\.db|desktop\.ini|\.gitkeep|lost\+found")
"""What file managers and file systems leave in a folder that its owner thinks is empty."""

MAX_JSON_BYTES = 64 << 20
MAX_ARRAYS_BYTES = 4 << 30


@dataclass(frozen=True)
class Kind:
    """Files that share a directory and a form of name."""

    directory: PurePosixPath
    stem: str
    suffix: str

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile(self.stem + re.escape(self.suffix))

    def matches(self, name: str) -> bool:
        return self._pattern.fullmatch(name) is not None

    def file(self, stem: str) -> PurePosixPath:
        if not self.matches(stem + self.suffix):
            raise ValueError(f"{stem!r} names no file of a model")
        return self.directory / (stem + self.suffix)


RECORDS = Kind(PurePosixPath("tasks"), "[0-9a-f]{64}", ".json")
ARRAYS = Kind(PurePosixPath("arrays"), "[0-9a-f]{64}", ".safetensors")
JOURNAL = Kind(PurePosixPath("journal"), "[0-9a-f]{16}-[0-9a-f]{64}", ".safetensors")
FEATURES = Kind(PurePosixPath("features"), "[0-9a-f]{64}-[0-9a-f]{64}", ".safetensors")
TEMPORARIES = Kind(PurePosixPath(), "[0-9a-f]{32}", ".bns-partial")


def max_bytes(file: PurePosixPath) -> int:
    return MAX_JSON_BYTES if file.suffix == ".json" else MAX_ARRAYS_BYTES
