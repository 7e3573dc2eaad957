"""Decoding of stored bytes, which may be anything at all."""

from pathlib import PurePosixPath
from typing import TypeVar

import msgspec
import safetensors.numpy

from bns.core.errors import ModelError
from bns.core.route import Arrays
from bns.store.folder import Folder

T = TypeVar("T")


def encode_json(value: object) -> bytes:
    """msgspec checks the schema only when it decodes, which would be too late for the model."""
    try:
        content = msgspec.json.encode(value)
        msgspec.json.decode(content, type=type(value))
    except (msgspec.DecodeError, UnicodeError) as error:
        raise ModelError(f"Cannot store a record that could not be read back: {error}.") from error
    return content


def decode_json(folder: Folder, file: PurePosixPath, content: bytes, schema: type[T]) -> T:
    try:
        return msgspec.json.decode(content, type=schema)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise folder.damaged(file, f"is not a valid record ({error})") from error


def decode_arrays(folder: Folder, file: PurePosixPath, content: bytes) -> Arrays:
    try:
        arrays = safetensors.numpy.load(content)
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        # The last two are NumPy's: a type or a shape that it does not have.
        raise folder.damaged(file, "holds no readable arrays") from error
    # safetensors' order varies from one call to the next.
    return dict(sorted(arrays.items()))
