"""The trainer's HTTP side. It only reads and writes the database, so it never trains."""

import asyncio
import logging
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse

from acclimate.cloud.activity import Activity
from acclimate.cloud.api import for_devices, for_operators, pages
from acclimate.cloud.api.metrics import Metrics, Timing
from acclimate.cloud.api.polls import Polls
from acclimate.cloud.database import Database
from acclimate.cloud.uploads import Retention
from acclimate.formats.bundle import Header

_log = logging.getLogger("acclimate")


def create_app(
    database: Database,
    model: Header,
    retention: Retention | None = None,
    activity: Activity | None = None,
    *,
    allow_http: bool = False,
) -> FastAPI:
    polls, trainer = Polls(database), activity or Activity()
    metrics = Metrics(database, model.model_id, polls, trainer)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        saving = asyncio.create_task(polls.keep_saving())
        yield
        saving.cancel()
        polls.save()

    app = FastAPI(
        title="Acclimate trainer", version="1", docs_url=None, redoc_url=None, lifespan=lifespan
    )
    app.add_middleware(Timing, metrics=metrics)
    app.include_router(for_devices.router(database, model.model_id, polls, retention))
    app.include_router(for_operators.router(database, model, polls, metrics, allow_http=allow_http))

    @app.exception_handler(sqlite3.DatabaseError)
    async def unavailable(_: Request, error: sqlite3.DatabaseError) -> Response:
        _log.error("The database refused a request: %s", error)
        detail = {"detail": f"its database is unavailable ({error})"}
        return JSONResponse(detail, 503, {"Retry-After": "60"})

    @app.get("/health", responses={503: {"description": "The database or the training fails"}})
    async def health() -> dict[str, str]:
        """Whether the database answers and the training loop runs."""
        database.setting("model")
        if trainer.failing:
            raise HTTPException(503, "training has failed; see the trainer's log")
        return {"status": "ok"}

    @app.get("/docs", include_in_schema=False)
    def docs() -> Response:
        """Swagger's page would run a CDN's scripts on the operator's origin."""
        return pages.render("api.html", schema=app.openapi())

    return app
