"""Writes a file whole or not at all."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bns.core.disk import write_new
from bns.core.errors import ModelError


def write_file(out: Path, content: bytes) -> None:
    with replacing(out) as partial:
        write_new(partial, content)


@contextmanager
def replacing(out: Path) -> Iterator[Path]:
    """Gives the path to write to. Whoever reads `out`, even after an interruption, gets a whole
    file."""
    partial = out.parent / f"bns-{secrets.token_hex(8)}.partial"  # Each writer has its own.
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            partial.replace(out)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise ModelError(f"Cannot write {out}: {error.strerror}. Choose another place.") from error
