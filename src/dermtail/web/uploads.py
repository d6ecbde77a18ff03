"""Reading one uploaded file, within limits and without touching the disk."""

import asyncio
from collections.abc import AsyncGenerator

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from dermtail.web.service import MOST_BYTES

_MOST_BODY = MOST_BYTES + 2**16  # The form's own lines.
_PATIENCE = 30
_HOW = "Send one image as a multipart form, such as with curl -F image=@lesion.jpg."

BODY = {
    "required": True,
    "content": {
        "multipart/form-data": {
            "schema": {
                "type": "object",
                "required": ["image"],
                "properties": {"image": {"type": "string", "format": "binary"}},
            }
        }
    },
}


class _InMemory(MultiPartParser):
    spool_max_size = _MOST_BODY


async def read_upload(request: Request) -> tuple[str, bytes]:
    """The file's name and its bytes."""
    if int(request.headers.get("content-length", 0)) > _MOST_BODY:
        raise _too_large()
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise HTTPException(415, _HOW)
    try:
        form = await _InMemory(request.headers, _limited(request), max_files=1).parse()
    except (MultiPartException, ValueError, ClientDisconnect) as error:
        raise HTTPException(400, f"The form is malformed, or holds several files. {_HOW}") from error
    for file in form.values():
        if isinstance(file, UploadFile):
            if len(content := await file.read()) > MOST_BYTES:
                raise _too_large()
            return file.filename or "image", content
    raise HTTPException(400, f"The form holds no file. {_HOW}")


async def _limited(request: Request) -> AsyncGenerator[bytes, None]:
    chunks, size = request.stream(), 0
    try:
        while chunk := await asyncio.wait_for(anext(chunks), _PATIENCE):
            if (size := size + len(chunk)) > _MOST_BODY:
                raise _too_large()
            yield chunk
    except TimeoutError as error:
        raise HTTPException(408, f"The upload stalled for {_PATIENCE} seconds. Send it again.") from error


def _too_large() -> HTTPException:
    return HTTPException(413, f"The file is over the limit of {MOST_BYTES // 10**6} MB. Send a smaller copy.")
