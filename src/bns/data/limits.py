"""The limits that docs/data.md states. Each is checked before the memory is spent."""

from bns.core.errors import DataError

GIB = 2**30

MAX_PIXELS = 120_000_000
"""Above a 108-megapixel phone, and below the size at which Pillow refuses by itself."""
MAX_IMAGES = 5_000_000
MAX_BLOCK_BYTES = 2 * GIB
"""What is unpacked in one piece: a file, or a row group of Parquet."""
MAX_ARCHIVE_BYTES = 256 * GIB
MAX_WORKBOOK_BYTES = GIB // 4
MAX_WORKBOOK_CELLS = 10_000_000
MAX_LOADED_BYTES = 32 * GIB


def check_bytes(what: object, size: int, limit: int) -> None:
    if size > limit:
        raise DataError(
            f"{what} would unpack to {size / GIB:,.2f} GiB, and the limit is {limit / GIB:g} GiB. "
            "Use fewer or smaller images, or divide it."
        )


def check_count(what: object, images: int) -> None:
    if images > MAX_IMAGES:
        raise DataError(f"{what} has more than {MAX_IMAGES:,} images, the limit. Use a sample.")
