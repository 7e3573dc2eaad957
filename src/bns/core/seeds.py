"""Seeds that depend only on what they are for, so that no step depends on an earlier draw."""

import hashlib


def derive_seed(*purpose: int | str) -> int:
    digest = hashlib.sha256(repr(purpose).encode()).digest()
    return int.from_bytes(digest[:8]) >> 1
