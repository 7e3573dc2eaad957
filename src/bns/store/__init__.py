"""The model folder, which docs/model-format.md describes."""

from bns.store.change import Change
from bns.store.journal import Journal
from bns.store.packs import pack_images, packed_hashes, unpack_images
from bns.store.repair import Repaired
from bns.store.snapshot import WHOLE_MODEL, Snapshot
from bns.store.store import Store

__all__ = [
    "WHOLE_MODEL",
    "Change",
    "Journal",
    "Repaired",
    "Snapshot",
    "Store",
    "pack_images",
    "packed_hashes",
    "unpack_images",
]
