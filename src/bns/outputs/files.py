"""Writes a file whole or not at all."""

from pathlib import Path

from bns.core.errors import ModelError


def write_file(out: Path, content: bytes) -> None:
    """Whoever reads `out` meanwhile, or after an interruption, gets a whole file."""
    partial = out.parent / f"{out.name}.partial"
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content)
            partial.replace(out)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise ModelError(f"Cannot write {out}: {error.strerror}. Choose another place.") from error
