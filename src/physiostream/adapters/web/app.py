"""Put the web server together."""

import logging
import socket
from collections.abc import Callable
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.requests import ClientDisconnect

from physiostream.adapters.config.http import HttpSettings
from physiostream.adapters.errors import UserError
from physiostream.adapters.store.schema import Database, StoreError
from physiostream.adapters.web import cohort, participant_api, staff_api, status
from physiostream.adapters.web.auth import SameSiteOnly
from physiostream.adapters.web.backend import Backend, CachedQuery
from physiostream.adapters.web.responses import SCHEMAS, json_response
from physiostream.monitor.events import Record

log = logging.getLogger(__name__)

_STATIC = Path(__file__).with_name("static")


def serve(
    listener: socket.socket,
    settings: HttpSettings,
    opener: Callable[[], Database],
    started: int,
    rpc_socket: socket.socket | None = None,
) -> None:
    """Run the web server on `listener` until the process ends."""
    config = uvicorn.Config(
        make_app(settings, Backend(opener, started, rpc_socket)),
        ssl_certfile=settings.tls.cert_file if settings.tls else None,
        ssl_keyfile=settings.tls.key_file if settings.tls else None,
        log_level="error",
        access_log=False,
        lifespan="off",
        ws="none",
        server_header=False,
    )
    uvicorn.Server(config).run([listener])


def make_app(settings: HttpSettings, backend: Backend) -> FastAPI:
    """Build the application from its routes, static files, request checks and error handlers."""
    # FastAPI's documentation pages load their scripts from the internet.
    app = FastAPI(title="physiostream", version="1", docs_url=None, redoc_url=None)
    app.state.backend, app.state.token, app.state.members = backend, settings.secret(), CachedQuery(cohort.members)
    app.add_middleware(SameSiteOnly, settings)
    app.include_router(participant_api.router)
    app.include_router(staff_api.router)
    app.mount("/static", StaticFiles(directory=_STATIC))

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(_STATIC / "index.html")

    @app.get("/healthz", responses={503: {"description": "The engine is starting, stalled or without its broker."}})
    async def health() -> Response:
        """Say whether the engine is healthy. This route needs no token."""
        state = await backend.read(lambda reader: status.state(reader, backend.started))
        return json_response({"state": state}, 200 if state == "ok" else 503)

    @app.exception_handler(RequestValidationError)
    async def explain(request: Request, error: RequestValidationError) -> Response:
        return json_response({"detail": "; ".join(f"{one['loc'][-1]}: {one['msg']}" for one in error.errors())}, 422)

    @app.exception_handler(UserError)
    @app.exception_handler(ClientDisconnect)
    async def unavailable(request: Request, error: Exception) -> Response:
        return json_response({"detail": str(error)}, 503)

    @app.exception_handler(StoreError)
    async def store_failed(request: Request, error: StoreError) -> Response:
        log.error("the dashboard cannot use the store: %s", error)
        return json_response({"detail": "the store failed; see the engine's log"}, 503)

    app.openapi = _with_schemas(app.openapi)  # type: ignore[method-assign]
    return app


def _with_schemas(describe: Callable[[], Record]) -> Callable[[], Record]:
    def described() -> Record:
        document = describe()
        problem = {"type": "object", "properties": {"detail": {"type": "string"}}}
        document["components"]["schemas"] |= SCHEMAS | {"HTTPValidationError": problem}
        return document

    return described
