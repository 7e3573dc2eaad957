"""The official MNIST and CIFAR files, fetched once and checked against their SHA-256."""

from collections.abc import Mapping
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from huggingface_hub import cached_assets_path

from bns.core.arrays import digest_of
from bns.core.errors import DataError
from bns.core.events import Listener, Progress
from bns.outputs.files import write_file

STALL_SECONDS = 60.0
"""How long a server may send nothing."""
_CHUNK_BYTES = 1 << 16


@dataclass(frozen=True)
class Download:
    name: str
    base: str
    checksums: Mapping[str, str]

    def fetch(self, listener: Listener) -> Path:
        """The file if there is one, and otherwise their folder."""
        folder = cached_assets_path("bns", self.name)
        for name, checksum in self.checksums.items():
            # A file gets its name only once it is whole and checked.
            if not (folder / name).exists():
                write_file(folder / name, self._download(name, checksum, listener))
        return folder / name if len(self.checksums) == 1 else folder

    def _download(self, name: str, checksum: str, listener: Listener) -> bytes:
        url, activity, content = self.base + name, f"downloading {name}", bytearray()
        listener(Progress(activity))
        try:
            with urlopen(url, timeout=STALL_SECONDS) as response:
                size = response.length
                while chunk := response.read(_CHUNK_BYTES):
                    content += chunk
                    listener(Progress(activity, len(content) / size if size else None))
        except (OSError, HTTPException) as error:
            raise _failure(url, error) from error
        if digest_of(whole := bytes(content)) != checksum:
            raise _failure(url, "what came is cut short, or is not the official file")
        return whole


def _failure(url: str, cause: object) -> DataError:
    return DataError(
        f"{url} could not be downloaded: {cause}. "
        "Try again, or name a copy of the data with --data."
    )


_TORONTO = "https://www.cs.toronto.edu/~kriz/"
MNIST = Download(
    "mnist",
    "https://ossci-datasets.s3.amazonaws.com/mnist/",
    {
        "train-images-idx3-ubyte.gz": (
            "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609"
        ),
        "train-labels-idx1-ubyte.gz": (
            "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c"
        ),
        "t10k-images-idx3-ubyte.gz": (
            "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6"
        ),
        "t10k-labels-idx1-ubyte.gz": (
            "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6"
        ),
    },
)
CIFAR_10 = Download(
    "cifar10",
    _TORONTO,
    {"cifar-10-binary.tar.gz": "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"},
)
CIFAR_100 = Download(
    "cifar100",
    _TORONTO,
    {
        "cifar-100-binary.tar.gz": (
            "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec"
        )
    },
)
