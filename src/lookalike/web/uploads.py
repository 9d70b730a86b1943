"""Images that are sent to `POST /predict`. They are held in memory, and only until the answer."""

from collections.abc import AsyncGenerator

from fastapi import HTTPException, Request
from fastapi.responses import JSONResponse
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from lookalike.model import Prediction

MOST_BYTES = 64 * 2**20
MOST_FILES = 256


async def read_uploads(request: Request) -> list[tuple[str, bytes]]:
    """Names and contents: of the body, or of each file of a multipart form."""
    too_large = HTTPException(413, f"A request may hold up to {MOST_BYTES // 2**20} MiB.")
    if int(request.headers.get("content-length", 0)) > MOST_BYTES:
        raise too_large

    async def limited() -> AsyncGenerator[bytes, None]:
        size = 0
        async for chunk in request.stream():
            if (size := size + len(chunk)) > MOST_BYTES:
                raise too_large
            yield chunk

    try:
        if not request.headers.get("content-type", "").lower().startswith("multipart/"):
            return [("upload", b"".join([chunk async for chunk in limited()]))]
        parser = MultiPartParser(request.headers, limited(), max_files=MOST_FILES)
        parser.spool_max_size = MOST_BYTES
        form = await parser.parse()
    except (MultiPartException, ClientDisconnect, ValueError) as error:
        raise HTTPException(400, f"The request is not sound: {error}") from error
    parts = [part for _, part in form.multi_items() if isinstance(part, UploadFile)]
    if not parts:
        raise HTTPException(400, "The form holds no file.")
    return [(part.filename or "upload", await part.read()) for part in parts]


def answer(predictions: list[Prediction]) -> JSONResponse:
    """Like the command, it fails only if no image could be read."""
    status = 422 if all(each.error for each in predictions) else 200
    return JSONResponse([each.to_json() for each in predictions], status)
