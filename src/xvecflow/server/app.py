"""The routes, their errors and the page, as one server."""

import json
import socket
import sqlite3
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from html import escape
from importlib.metadata import version
from importlib.resources import files
from typing import Annotated, Any, TypeVar

import uvicorn
from fastapi import APIRouter, Depends, FastAPI, File, Form, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from xvecflow.errors import InputError
from xvecflow.recognition.answers import Enrolled
from xvecflow.recognition.gallery import Gallery
from xvecflow.recognition.system import System
from xvecflow.server import forms
from xvecflow.server.gate import Gate, refusal
from xvecflow.server.service import Job, Service
from xvecflow.server.settings import REPLAY_WARNING, Limits
from xvecflow.server.uploads import check_length
from xvecflow.server.worker import Worker

WARNINGS_HEADER = "Xvecflow-Warnings"
# Proxies commonly allow 4 kB for all of an answer's headers.
_WARNINGS_BYTES = 3000
_PAGE_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_PUBLIC = (*_PAGE_FILES, "/health", "/openapi.json")

Uploaded = TypeVar("Uploaded", bound=forms.AudioForm)


def make_server(
    system: System, gallery: Gallery | None, limits: Limits, token: str | None
) -> uvicorn.Server:
    service, worker = Service(system, gallery), Worker(system)
    info = forms.Info(
        version("xvecflow"),
        str(system.folder),
        system.calibrated,
        str(gallery.path) if gallery else None,
        limits,
    )

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with worker.running():
            yield

    app = FastAPI(
        title="xvecflow",
        version=info.version,
        description=f"Speaker recognition on uploaded audio. {REPLAY_WARNING}",
        # These two pages would load their scripts from another host.
        docs_url=None,
        redoc_url=None,
        lifespan=lifespan,
        form_limits={"max_files": limits.files},
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys(
            (HTTPException, RequestValidationError, InputError, ClientDisconnect, Exception),
            _refuse,
        ),
    )
    # The gate checks the token. This only puts it in the description.
    described_token = [Depends(HTTPBearer(auto_error=False))] if token else []
    for router in (_audio_routes(service, worker, limits), _other_routes(service, info)):
        app.include_router(
            router,
            dependencies=described_token,
            responses={"default": {"model": forms.Refusal, "description": "Refused."}},
        )

    @app.get("/health")
    async def health() -> forms.Health:
        """Answers at once, however busy the server is, and needs no token."""
        return forms.Health()

    for path, (name, media_type) in _PAGE_FILES.items():
        app.add_route(path, _page_file(name, media_type), include_in_schema=False)
    gate = Gate(app, limits, token, _PUBLIC)
    return uvicorn.Server(
        uvicorn.Config(gate, ws="none", lifespan="on", log_config=None, access_log=False)
    )


def run(server: uvicorn.Server, listener: socket.socket) -> None:
    """Serve until Ctrl-C or SIGTERM. The requests in hand are answered first."""
    with suppress(KeyboardInterrupt):
        server.run([listener])


def _audio_routes(service: Service, worker: Worker, limits: Limits) -> APIRouter:
    router = APIRouter()

    async def answer(
        prepare: Callable[[Uploaded], Job], form: Uploaded, request: Request
    ) -> Response:
        forms.refuse_repeats(form, (name for name, _ in (await request.form()).multi_items()))

        def checked() -> Job:
            job = prepare(form)
            check_length(form.uploads, limits.seconds, form.channel == "each")
            return job

        found, warnings = await worker.run(await worker.check(checked), request.receive)
        return JSONResponse(
            found,
            422 if any(each.get("error") for each in found) else 200,
            {WARNINGS_HEADER: _as_header(warnings)} if warnings else None,
        )

    @router.post("/embed", responses=_answers(forms.EmbedAnswer))
    async def embed(form: Annotated[forms.AudioForm, File()], request: Request) -> Response:
        """Give each recording's x-vector."""
        return await answer(service.embed, form, request)

    @router.post("/verify", responses=_answers(forms.VerifyAnswer))
    async def verify(form: Annotated[forms.VerifyForm, File()], request: Request) -> Response:
        """Say whether each recording is of `name`, or of the speaker of `enrolled`."""
        return await answer(service.verify, form, request)

    @router.post("/identify", responses=_answers(forms.IdentifyAnswer))
    async def identify(form: Annotated[forms.IdentifyForm, File()], request: Request) -> Response:
        """Say which of the gallery's people is speaking in each recording, if any."""
        return await answer(service.identify, form, request)

    @router.post("/diarize", responses=_answers(forms.DiarizeAnswer))
    async def diarize(form: Annotated[forms.DiarizeForm, File()], request: Request) -> Response:
        """Say who speaks when in each recording."""
        return await answer(service.diarize, form, request)

    @router.post("/enroll", responses=_answers(Enrolled))
    async def enroll(form: Annotated[forms.EnrollForm, File()], request: Request) -> Response:
        """Add recordings to a new or known person. Their x-vectors are kept, and no audio."""
        return await answer(service.enroll, form, request)

    return router


def _other_routes(service: Service, served: forms.Info) -> APIRouter:
    router, people_list = APIRouter(), list[forms.EnrolledPerson]

    @router.post("/remove", responses={200: {"model": people_list}})
    def remove(form: Annotated[forms.RemoveForm, Form()]) -> Response:
        """Erase people, or some of one person's recordings, and list what was erased."""
        return JSONResponse(service.remove(form))

    @router.get("/people", responses={200: {"model": people_list}})
    def people() -> Response:
        """List the gallery's people."""
        return JSONResponse(service.people())

    @router.get("/info")
    async def info() -> forms.Info:
        """Name the system and the gallery, and state the limits."""
        return served

    return router


def _answers(answer: Any) -> dict[int | str, dict[str, Any]]:
    warnings = {"description": "Any warnings, as a JSON list.", "schema": {"type": "string"}}
    mixed: Any = answer if answer is Enrolled else answer | forms.UnusableFile
    return {
        status: {"model": list[each], "description": text, "headers": {WARNINGS_HEADER: warnings}}  # type: ignore[valid-type]
        for status, each, text in (
            (200, answer, "An answer for each recording."),
            (422, mixed, "Some recordings have an `error`. The others are answered."),
        )
    }


def _as_header(warnings: list[str]) -> str:
    shown = list(warnings)
    while True:
        more = len(warnings) - len(shown)
        text = json.dumps(shown + [f"... and {more} more warnings."] * bool(more))
        if len(text) <= _WARNINGS_BYTES:
            return text
        shown.pop()


def _page_file(name: str, media_type: str) -> Callable[[Request], Response]:
    text = files("xvecflow.server").joinpath("page", name).read_text("utf-8")
    text = text.replace("{{ replay warning }}", escape(REPLAY_WARNING))
    return lambda _: Response(text, media_type=media_type)


async def _refuse(request: Request, error: Exception) -> Response:
    """Give every fault the same shape. An unforeseen one also goes to the terminal."""
    if isinstance(error, HTTPException):
        return refusal(error)
    status, message = 500, "The server failed on this request. Its terminal shows why."
    if isinstance(error, RequestValidationError):
        status, message = 400, forms.describe_problems(request.scope["path"], error.errors())
    elif isinstance(error, InputError):
        status, message = 500 if _is_of_gallery_file(error) else 400, str(error)
    elif isinstance(error, ClientDisconnect):
        status, message = 400, "The client has gone."
    # After an unforeseen fault uvicorn drops the connection, so the client must not reuse it.
    headers = {"Connection": "close"} if status == 500 else None
    return refusal(HTTPException(status, message, headers))


def _is_of_gallery_file(error: BaseException) -> bool:
    """A full disk or a damaged gallery is not the client's fault."""
    cause = error.__cause__
    return isinstance(cause, sqlite3.Error) or (cause is not None and _is_of_gallery_file(cause))
