"""The routes of `bns review`. A photo is asked for by its number, and never by a path."""

from pathlib import Path
from threading import Lock
from typing import Annotated, Any, Literal
from urllib.parse import quote

from anyio import to_thread
from fastapi import APIRouter, Body, FastAPI, HTTPException, Request, Response
from fastapi.responses import FileResponse

from bns.api import Model
from bns.core.errors import DataError
from bns.outputs.heat_map import draw_heat_map
from bns.server.guard import Rules
from bns.server.hosting import Json, new_app
from bns.server.review.photos import Photo
from bns.server.review.pictures import SIDES, as_jpeg, picture
from bns.server.review.workspace import Kind, Workspace
from bns.server.uploads import Upload

_PAGE = {file.name: file for file in Path(__file__).with_name("page").iterdir()}
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
"""Windows takes these from its registry, where scripts are often plain text."""
_GUESSES = 3


def review_app(workspace: Workspace, model: Model, rules: Rules) -> FastAPI:
    """`model` answers for single photos, while the workspace's own may be busy."""
    app, routes = new_app(rules, openapi_url=None), APIRouter(prefix=f"/{rules.token}")
    one_at_a_time = Lock()

    def photo_at(number: int) -> Photo:
        if not 0 <= number < len(workspace.photos):
            raise HTTPException(404, f"There is no photo {number}.")
        return workspace.photos[number]

    @routes.get("/api/status")
    def status() -> Json:
        return Json(workspace.status())

    @routes.get("/api/photos/{kind}")
    def ranked(kind: Kind) -> Json:
        return Json(
            [
                {
                    "id": workspace.numbers[one.photo],
                    "name": str(one.photo.file),
                    "given": workspace.classes_in(one.photo.given),
                    "suggested": workspace.classes_in(one.answer),
                    "measure": one.measure,
                    "score": round(one.score, 3),
                }
                for one in workspace.ranked[kind]
            ]
        )

    @routes.post("/api/decisions")
    def decide(choices: dict[int, list[str] | None]) -> Json:
        workspace.decide({photo_at(number): names for number, names in choices.items()})
        return status()

    @routes.post("/api/undo")
    def undo() -> Json:
        workspace.undo()
        return status()

    @routes.post("/api/update")
    def update(force: Annotated[bool, Body(embed=True)] = False) -> Json:
        workspace.update(force)
        return status()

    @routes.post("/api/rollback")
    def rollback(to: Annotated[int, Body(embed=True)]) -> Json:
        workspace.rollback(to)
        return status()

    @routes.post("/api/answers")
    async def answers(request: Request) -> Json:
        upload = Upload.of("image", await request.body())
        return Json(await to_thread.run_sync(every_answer, upload))

    def every_answer(upload: Upload) -> list[dict[str, Any]]:
        workspace.require_no_update()
        with one_at_a_time:
            by_task = model.predict([upload], "all", top=_GUESSES)
        found = [
            its[0]._asdict()
            | {
                "task": task,
                "top": [g._asdict() for g in its.top[0]],
                "unfamiliar": its.unfamiliar > 0,
            }
            for task, its in by_task.items()
        ]
        if all(one["error"] for one in found):
            raise DataError(f"The file cannot be read: {found[0]['error']}.")
        return sorted(found, key=lambda one: (one["unfamiliar"], one["task"] != workspace.task))

    @routes.get("/photos/{number}/heat")
    def heat(number: int, label: str | None = None) -> Response:
        """`label` is the class suggested. A task that was trained on the photo may give another."""
        workspace.require_no_update()
        file = photo_at(number).file
        photo = picture(file, workspace.window, SIDES["large"])
        with one_at_a_time:
            (why,) = model.explain([file], workspace.task, label=label)
        if why.heat is None:
            raise DataError(f"{file} cannot be read: {why.error}.")
        headers = {"Label": quote(why.label or "")}
        return Response(as_jpeg(draw_heat_map(photo, why.heat)), 200, headers, "image/jpeg")

    @routes.get("/photos/{number}/{size}")
    def photo(number: int, size: Literal["small", "large"]) -> Response:
        content = as_jpeg(picture(photo_at(number).file, workspace.window, SIDES[size]))
        # Another review numbers its photos otherwise, but has another token in their addresses.
        return Response(content, 200, {"Cache-Control": "private, max-age=3600"}, "image/jpeg")

    @routes.get("/")
    @routes.get("/{name}")
    def page(name: str = "index.html") -> FileResponse:
        if not (file := _PAGE.get(name)):
            raise HTTPException(404, "There is no such page.")
        return FileResponse(file, media_type=_TYPES.get(file.suffix))

    app.include_router(routes)
    return app
