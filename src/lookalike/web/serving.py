"""A model behind `POST /predict`."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import RedirectResponse
from PIL import Image
from pydantic import BaseModel, Field

from lookalike.compute.workers import Workers
from lookalike.data import Images, Inputs, load_inputs
from lookalike.errors import LookalikeError
from lookalike.model import Model, Prediction
from lookalike.rules import Rule
from lookalike.web.server import new_app
from lookalike.web.uploads import MOST_BYTES, MOST_FILES, answer, read_uploads

_FILE = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"files": {"type": "array", "items": _FILE}}}
_BODY = {
    "required": True,
    "content": {"image/*": {"schema": _FILE}, "multipart/form-data": {"schema": _FORM}},
}


class Answer(BaseModel):
    path: str = Field(description='The file\'s name in the form, or "upload" for a body.')
    label: str | None = Field(description="Null if the image could not be read.")
    probabilities: dict[str, float] = Field(description="Of every class, the label's first.")
    unknown: bool | None = Field(description="Whether it is unlike all the training images.")
    error: str | None = Field(description="Why the image could not be read.")
    accepted: bool | None = Field(None, description="Only under --precision or --recall.")


def serving_app(model: Model, rule: Rule | None) -> FastAPI:
    """It has answered before it is returned, so its first request is as quick as any."""
    if model.features.name == "vectors":
        raise LookalikeError(
            "A model trained on ready-made vectors can't take images: train on the images."
        )
    app = new_app("lookalike", "serve.html", description=rule.summary if rule else "")
    pool, every, one = (
        ThreadPoolExecutor(model.workers.threads),
        model.workers.quiet(),
        replace(model.workers.quiet(), threads=1),
    )
    waiting: set[int] = set()

    def classify(uploads: list[tuple[str, bytes]], workers: Workers) -> list[Prediction]:
        names, contents = zip(*uploads, strict=True)
        inputs = replace(load_inputs(contents, expect=model.spec, workers=workers), names=names)
        return list(model.answers(inputs, rule=rule, once=workers))

    @app.post(
        "/predict",
        response_model=list[Answer],
        openapi_extra={"requestBody": _BODY},
        responses={
            400: {"description": f"The form is not sound, or holds no file or over {MOST_FILES}."},
            413: {"description": f"The request holds over {MOST_BYTES // 2**20} MiB."},
            422: {"description": "No image could be read. Each row has its error."},
        },
    )
    async def predict(request: Request) -> Response:
        """Label one image, sent as the body, or several, sent as a multipart form."""
        uploads = await read_uploads(request)
        # A lone request gets every core. Under load, one each wastes no time on sharing an image.
        workers = one if waiting else every
        waiting.add(id(request))
        try:
            return answer(await asyncio.wrap_future(pool.submit(classify, uploads, workers)))
        finally:
            waiting.discard(id(request))

    @app.get("/health")
    async def health() -> dict[str, Any]:
        """Answers once the model is loaded, with what it knows."""
        return {
            "status": "ok",
            "classes": [str(label) for label in model.classes],
            "features": model.features.describe(),
            "rule": rule and rule.summary,
        }

    app.add_api_route("/docs", lambda: RedirectResponse("./#docs"), include_in_schema=False)
    blank = Inputs(Images.from_pictures([Image.new("RGB", (64, 64))]), ["blank"], {})
    Image.init()
    list(
        pool.map(
            lambda workers: list(model.answers(blank, once=workers)),
            [every, *[one] * every.threads],
        )
    )
    return app
