"""The images in a request. They stay in memory, and their names are never looked up."""

import io
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from bns.data.files import File

MAX_IMAGES = 256
_HOW = f"Send one image as the body, or up to {MAX_IMAGES} as the files of a multipart form."

# A malformed form is its sender's to hear of, and must not fill the log.
logging.getLogger("python_multipart").setLevel(logging.CRITICAL)


@dataclass(frozen=True, kw_only=True)
class Upload(File):
    name: str
    content: bytes

    @staticmethod
    def of(name: str, content: bytes) -> "Upload":
        return Upload(Path(name), name=name, content=content)

    def __str__(self) -> str:
        return self.name

    def open(self) -> IO[bytes]:
        return io.BytesIO(self.content)

    def size(self) -> int:
        return len(self.content)


class _InMemory(MultiPartParser):
    spool_max_size = 0  # No limit: the body has one, and the disk may be read-only.


async def read_uploads(request: Request) -> list[Upload]:
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return [Upload.of("image", await request.body())]
    try:
        form = await _InMemory(request.headers, request.stream(), max_files=MAX_IMAGES).parse()
    except MultiPartException as error:
        raise HTTPException(400, f"{error.message} {_HOW}") from error
    uploads = []
    for field, part in form.multi_items():
        if not isinstance(part, UploadFile):
            raise HTTPException(
                400, f"The field {field!r} is no file. {_HOW} Options go in the query."
            )
        uploads.append(Upload.of(part.filename or "image", await part.read()))
    await form.close()
    if not uploads:
        raise HTTPException(400, f"The form is empty. {_HOW}")
    return uploads
