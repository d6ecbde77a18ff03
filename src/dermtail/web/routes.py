"""The routes of the HTTP API, and the page's files."""

from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Query, Request
from fastapi.responses import FileResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from dermtail.errors import DermtailError
from dermtail.notes import log
from dermtail.web.forms import MOST_BYTES
from dermtail.web.guard import Access, Guard
from dermtail.web.queue import Queue
from dermtail.web.schemas import About, Case, Health, Refusal
from dermtail.web.service import PredictionService
from dermtail.web.uploads import BODY, read_form

_PAGE = Path(__file__).with_name("page")
_CARD_STYLE = Path(__file__).parents[1] / "report/templates/case.css"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}  # Windows may map these otherwise.
_REFUSALS = {
    400: "The form holds no file, too many, or one under an unknown modality; or the Host header is refused.",
    401: "The server has a token, and it was not sent.",
    408: "The upload stalled, or was too slow.",
    413: f"The files are over {MOST_BYTES // 10**6} MB.",
    415: "The body is no multipart form, or no file is a readable image.",
    500: "The model failed.",
    503: "The queue is full.",
}


def create_app(service: PredictionService, queue: Queue, access: Access) -> FastAPI:
    # FastAPI's own viewers of the OpenAPI document load their scripts from elsewhere.
    summary = "Skin-lesion classification. For research only; not a medical device."
    app = FastAPI(title="dermtail", summary=summary, version=version("dermtail"), docs_url=None, redoc_url=None)
    app.add_middleware(Guard, access=access)

    async def admitted(
        given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
    ) -> None:
        if not access.admits(given.credentials if given else ""):
            raise HTTPException(
                401, "Send the server's token: Authorization: Bearer TOKEN.", {"WWW-Authenticate": "Bearer"}
            )

    @app.get("/health")
    async def health() -> Health:
        """Whether the server answers, and how busy it is. It needs no token."""
        return Health(waiting=queue.taken, places=queue.places)

    @app.get("/model", dependencies=[Depends(admitted)], responses=_documented(401))
    async def model() -> About:
        """The classes, the costs, and the inputs of a case."""
        return service.about

    @app.post(
        "/predict",
        dependencies=[Depends(admitted)],
        responses=_documented(*_REFUSALS),
        openapi_extra={"requestBody": BODY},
    )
    async def predict(
        request: Request,
        explain: Annotated[bool, Query(description="Add the heat map.")] = False,
        card: Annotated[bool, Query(description="Add the case's card, as the page shows it.")] = False,
    ) -> Case:
        """Predict one case: an image, or a lesion's images and metadata. Nothing of an upload is kept."""
        with queue.place():
            form = await read_form(request, service.about.most_images)
            try:
                question = replace(service.question(form), explain=explain, card=card)
            except DermtailError as error:
                raise HTTPException(400, str(error)) from error
            try:
                answer = await queue.ask(question)
            except DermtailError as error:
                log.error("%s", error)  # It names the server's own paths.
                raise HTTPException(500, "The model failed, and gives no answer. The server's log says why.") from error
        if isinstance(answer, Refusal):
            raise HTTPException(415, answer.detail)
        return answer

    files = {file.name: file for file in (*_PAGE.iterdir(), _CARD_STYLE) if file.suffix in _TYPES}

    @app.get("/", include_in_schema=False)
    @app.get("/page/{name}", include_in_schema=False)
    async def page(name: str = "index.html") -> FileResponse:
        if name not in files:
            raise HTTPException(404)
        return FileResponse(files[name], media_type=_TYPES[files[name].suffix])

    return app


def _documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Refusal, "description": _REFUSALS[status]} for status in statuses}
