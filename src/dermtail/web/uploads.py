"""Reading one case's form, within limits and without touching the disk."""

import asyncio
import time
from collections.abc import AsyncGenerator

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from dermtail.web.forms import MOST_BYTES, Form, Upload

_MOST_BODY = MOST_BYTES + 2**16  # The form's own lines.
_PATIENCE, _LEAST_BYTES_A_SECOND = 30, 20_000
_HOW = "Send one image as a multipart form, such as with curl -F image=@lesion.jpg."

BODY = {
    "required": True,
    "content": {
        "multipart/form-data": {
            "schema": {
                "type": "object",
                "properties": {"image": {"type": "string", "format": "binary"}},
                "additionalProperties": {
                    "type": "string",
                    "description": "If /model lists them: files under their modalities, the metadata, and lesion_id.",
                },
            }
        }
    },
}


class _InMemory(MultiPartParser):
    spool_max_size = _MOST_BODY


async def read_form(request: Request, most_files: int) -> Form:
    if int(request.headers.get("content-length", 0)) > _MOST_BODY:
        raise _too_large()
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise HTTPException(415, _HOW)
    try:
        form = await _InMemory(request.headers, _limited(request), max_files=most_files).parse()
    except (MultiPartException, ValueError, ClientDisconnect) as error:
        many = "several files" if most_files == 1 else f"more than {most_files} files"
        raise HTTPException(400, f"The form is malformed, or holds {many}. {_HOW}") from error
    files, texts = [], []
    for name, value in form.multi_items():
        if not isinstance(value, UploadFile):
            texts.append((name, value))
        elif (
            content := await value.read()
        ) or value.filename:  # A browser also sends a file field that was left empty.
            files.append(Upload(name, value.filename or "image", content))
    if sum(len(file.content) for file in files) > MOST_BYTES:
        raise _too_large()
    if not files:
        raise HTTPException(400, f"The form holds no file. {_HOW}")
    return Form(files, texts)


async def _limited(request: Request) -> AsyncGenerator[bytes, None]:
    """Each byte earns a little more time, so an upload that trickles runs out of it."""
    chunks, size, start = request.stream(), 0, time.monotonic()

    def seconds_left() -> float:
        return min(_PATIENCE, start + _PATIENCE + size / _LEAST_BYTES_A_SECOND - time.monotonic())

    try:
        while chunk := await asyncio.wait_for(anext(chunks), seconds_left()):
            if (size := size + len(chunk)) > _MOST_BODY:
                raise _too_large()
            yield chunk
    except TimeoutError as error:
        raise HTTPException(408, "The upload stalled, or was too slow. Send it again, or a smaller copy.") from error


def _too_large() -> HTTPException:
    return HTTPException(413, f"The upload is over the limit of {MOST_BYTES // 10**6} MB. Send a smaller copy.")
