"""The labelling page's requests, each handed on to a `Labeller`."""

import io
import secrets
import threading
from dataclasses import asdict, replace
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import Body, FastAPI, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from lookalike.data import load_inputs, marks
from lookalike.errors import LookalikeError, Unreadable
from lookalike.labelling.labeller import Labeller
from lookalike.labelling.sheet import Mark
from lookalike.model import Prediction
from lookalike.result import Result
from lookalike.storage.run_folder import REPORT
from lookalike.web.server import new_app
from lookalike.web.uploads import answer, read_uploads

PAGE = 96  # photos
_REPORT_POLICY = (
    "default-src 'none'; img-src data:; style-src 'unsafe-inline'; frame-ancestors 'self'"
)

Field = Body(embed=True)


class Training:
    """One run at a time, in the background."""

    def __init__(self, labeller: Labeller) -> None:
        self.labeller, self.state, self._turn = labeller, dict[str, Any](), threading.Lock()
        self.result: Result | None = None

    def start(self) -> None:
        if self._turn.acquire(blocking=False):
            self._progress("Reading the labels", 0, 1)
            threading.Thread(target=self._run, daemon=True).start()

    def _progress(self, step: str, done: int, total: int) -> None:
        if not self._turn.locked():  # the finished model goes on reporting here
            return
        self.state = (
            {"step": step, "share": done / total}
            if done < total
            else {"step": "Tuning and testing"}
        )

    def _run(self) -> None:
        try:
            self.result = result = self.labeller.train(progress=self._progress)
            self.state = {"folder": str(result.folder)}
        except Exception as error:
            self.state = {"error": str(error) or type(error).__name__}
        finally:
            self._turn.release()


def labelling_app(labeller: Labeller) -> FastAPI:
    app = new_app("lookalike label", "label.html", openapi_url=None)
    heap, training, instance = labeller.heap, Training(labeller), secrets.token_hex(4)
    estimated: list[Any] = [None, None, None]  # the marks and the codes, and their estimate

    def tiles(predictions: list[Prediction]) -> list[dict[str, Any]]:
        known, families = labeller.marks, vars(heap).get("kinship", [None, None])[1]
        sizes = None if families is None else np.bincount(families)[families]

        def tile(each: Prediction) -> dict[str, Any]:
            mark, drawn = known.get(each.path, Mark()), each.path in labeller.drawn
            guess = None if drawn or mark.label else each.label
            return {
                "path": each.path,
                "label": mark.label,
                "status": mark.status if mark.status != marks.CHECKED else "",
                "guess": guess,
                "confidence": guess and each.probabilities[guess],
                "drawn": drawn,
                "error": heap.errors.get(row := labeller.row_of(each.path)),
                "family": 1 if sizes is None else int(sizes[row]),
            }

        labeller.source.sheet.behold(each.path for each in predictions)
        return list(map(tile, predictions))

    def named(paths: list[str]) -> list[dict[str, Any]]:
        return tiles(labeller.predictions(paths))

    @app.get("/api/state")
    def state() -> dict[str, Any]:
        known, codes, classes = labeller.marks, heap.codes, labeller.classes
        if estimated[0] is not known or estimated[1] is not codes:
            estimated[:] = known, codes, labeller.estimate()
        return {
            "instance": instance,
            "name": labeller.source.root.name,
            "table": labeller.source.sheet.path.name,
            "total": len(heap.names),
            "embedded": int(codes.ready.sum()),
            "unreadable": len(heap.errors),
            "labelled": sum(classes.values()),
            "aside": sum(bool(mark.status and not mark.label) for mark in known.values()),
            "classes": list(classes.items()),
            "estimate": estimated[2] and asdict(estimated[2]),
            "training": training.state,
            "failure": labeller.failure and str(labeller.failure),
        }

    @app.get("/api/suggest")
    def suggest(count: Annotated[int, Query(ge=1, le=PAGE)] = 20) -> Any:
        return tiles(list(labeller.suggest(count)))

    @app.get("/api/similar")
    def similar(path: str) -> Any:
        return tiles(labeller.similar(path, 30))

    @app.get("/api/family")
    def family(path: str) -> Any:
        return tiles(labeller.family(path)[: 4 * PAGE])

    @app.get("/api/review")
    def review() -> Any:
        return [
            {
                "photos": named(each.paths),
                "suggested": each.suggested,
                "neighbors": named(each.neighbors),
            }
            for each in labeller.review()
        ]

    @app.get("/api/browse")
    def browse(
        kind: Literal["labelled", "guessed", "aside", "unreadable"],
        label: str = "",
        surest: bool = False,
        page: Annotated[int, Query(ge=0)] = 0,
    ) -> Any:
        paths = labeller.browse(kind, label or None)[:: -1 if surest else 1]
        return {"count": len(paths), "size": PAGE, "photos": named(paths[page * PAGE :][:PAGE])}

    @app.post("/api/assign")
    def assign(
        labels: Annotated[dict[str, str | None], Field],
        overwrite: Annotated[bool, Field] = True,
        like: Annotated[str, Field] = "",
    ) -> Any:
        return {
            "change": labeller.assign(labels, overwrite=overwrite, like=like),
            "photos": marked(labels),
        }

    @app.post("/api/skip")
    def skip(paths: Annotated[list[str], Field], usable: Annotated[bool, Field]) -> Any:
        return {"change": labeller.skip(paths, usable=usable), "photos": marked(paths)}

    @app.post("/api/undo")
    def undo(change: Annotated[int, Field]) -> Any:
        return {"photos": marked(labeller.undo(change)[:PAGE])}

    @app.post("/api/marks")
    def marks_of(paths: Annotated[list[str], Field]) -> Any:
        return {"photos": marked(paths)}

    def marked(paths: Any) -> list[dict[str, Any]]:
        """What is on disk. It needs no fitting, so it comes at once."""
        known = labeller.marks
        own = ((path, known.get(path, Mark())) for path in paths)
        return [
            {"path": path, "label": m.label, "status": "" if m.label else m.status}
            for path, m in own
        ]

    @app.post("/api/class")
    def add_class(name: Annotated[str, Field]) -> Any:
        return {"name": labeller.add_class(name)}

    @app.post("/api/rename")
    def rename(old: Annotated[str, Field], new: Annotated[str | None, Field] = None) -> Any:
        return {"change": labeller.rename(old, new), "photos": []}

    @app.post("/api/train")
    def train() -> Any:
        training.start()
        return {}

    @app.get("/picture")
    def picture(path: str, side: Annotated[int, Query(ge=16, le=4096)] = 320) -> Response:
        try:
            image = heap.picture(labeller.row_of(path), side)
        except (Unreadable, LookalikeError) as error:
            raise HTTPException(404, str(error)) from error
        image.save(file := io.BytesIO(), "JPEG", quality=88, subsampling=0)
        return Response(
            file.getvalue(),
            headers={"Cache-Control": "private, max-age=3600"},
            media_type="image/jpeg",
        )

    @app.get("/report")
    def report() -> Response:
        if training.result is None or training.result.folder is None:
            raise HTTPException(404, "Nothing has been trained yet.")
        page = (training.result.folder / REPORT).read_bytes()
        return Response(
            page, headers={"Content-Security-Policy": _REPORT_POLICY}, media_type="text/html"
        )

    @app.post("/predict")
    async def predict(request: Request) -> Response:
        return answer(await run_in_threadpool(classify, await read_uploads(request)))

    def classify(uploads: list[tuple[str, bytes]]) -> list[Prediction]:
        """With the trained model if there is one, and else with the guesses'."""
        names, contents = zip(*uploads, strict=True)
        if training.result:
            model = training.result.model
            found = list(model.answers(model.load_inputs(contents), once=model.workers))
        else:
            found = labeller.guess(load_inputs(contents, expect=heap.spec))
        return [replace(each, path=name) for each, name in zip(found, names, strict=True)]

    return app
