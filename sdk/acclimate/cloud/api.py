"""The HTTP API that devices call. It only reads and writes the database, so it never trains."""

import time
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.requests import ClientDisconnect

from acclimate.cloud.catalogue import Catalogue
from acclimate.cloud.database import Database
from acclimate.cloud.devices import authenticate
from acclimate.cloud.uploads import Uploads
from acclimate.errors import FormatError, TrainerError
from acclimate.formats import upload

_BINARY = "application/octet-stream"
_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def create_app(database: Database, model_id: str) -> FastAPI:
    app = FastAPI(title="Acclimate trainer", version="1", docs_url=None, redoc_url=None)
    catalogue, uploads = Catalogue(database, model_id), Uploads(database)

    def device(model: str, credentials: _Bearer) -> str:
        name = credentials and authenticate(database, credentials.credentials)
        if not name:
            raise HTTPException(
                401,
                "the token is unknown or revoked; get a new one with `acclimate fleet enroll`",
                {"WWW-Authenticate": "Bearer"},
            )
        if model != model_id:
            raise HTTPException(404, "it serves another model; give both the same bundle")
        return name

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.post("/v1/models/{model}/uploads", status_code=204)
    async def post_upload(request: Request, name: Annotated[str, Depends(device)]) -> None:
        body = bytearray()
        try:
            async for part in request.stream():
                body += part
                if len(body) > upload.MAX_BYTES:
                    raise HTTPException(413, f"an upload is at most {upload.MAX_BYTES:,} bytes")
            await run_in_threadpool(uploads.accept, bytes(body), name, model_id, time.time())
        except ClientDisconnect as error:
            raise HTTPException(400, "the upload was cut short") from error
        except FormatError as error:
            raise HTTPException(422, str(error)) from error
        except TrainerError as error:
            raise HTTPException(503, str(error), {"Retry-After": "60"}) from error

    @app.get("/v1/models/{model}/manifest", dependencies=[Depends(device)])
    def get_manifest(after: Annotated[int, Query(ge=0, lt=2**63)] = 0) -> Response:
        """The signed manifest, or 204 if its sequence number is not above `after`."""
        signed = catalogue.signed_manifest(after)
        return Response(signed, media_type=_BINARY) if signed else Response(status_code=204)

    @app.get("/v1/models/{model}/profiles/{condition}/{version}", dependencies=[Depends(device)])
    def get_profile(condition: str, version: Annotated[int, Path(ge=1, lt=2**63)]) -> Response:
        signed = catalogue.signed_profile(condition, version)
        if signed is None:
            raise HTTPException(404, "that profile does not exist, or was withdrawn")
        return Response(signed, media_type=_BINARY)

    return app
