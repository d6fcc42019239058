"""The routes that devices call. Polls stay on the event loop, so that uploads cannot delay them."""

import time
from typing import Annotated, Any

import anyio
from fastapi import APIRouter, Depends, Header, HTTPException, Path, Query, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.requests import ClientDisconnect

from acclimate.cloud.api.polls import Polls
from acclimate.cloud.api.throttle import Throttle, later
from acclimate.cloud.catalogue import Catalogue
from acclimate.cloud.database import Database
from acclimate.cloud.devices import authenticate
from acclimate.cloud.uploads import Retention, Uploads
from acclimate.errors import FormatError, TrainerError
from acclimate.formats import report, upload

_BODY_TIMEOUT_S = 120.0
_MAX_REPORT = 2048
_BINARY = "application/octet-stream"
_FILE = {"content": {_BINARY: {"schema": {"type": "string", "format": "binary"}}}}
_REFUSALS: dict[int | str, dict[str, Any]] = {
    401: {"description": "The token is unknown or revoked"},
    404: {"description": "Another model, or no such profile"},
    429: {"description": "This device is over its rate. See Retry-After."},
    503: {"description": "The trainer is behind, or its database fails. See Retry-After."},
}
_DOWNLOAD: dict[int | str, dict[str, Any]] = {
    200: {"description": "The signed file", **_FILE},
    406: {"description": "It is larger than max_bytes"},
}
_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
_MaxBytes = Annotated[int, Query(ge=0, description="What the device's budget has room for")]


def router(
    database: Database, model_id: str, polls: Polls, retention: Retention | None
) -> APIRouter:
    routes = APIRouter(prefix="/v1/models/{model}", tags=["Devices"], responses=_REFUSALS)
    catalogue, uploads = Catalogue(database, model_id), Uploads(database, retention)
    throttle, storing = Throttle(), anyio.Lock()

    async def device(model: str, credentials: _Bearer) -> str:
        name = credentials and authenticate(database, credentials.credentials)
        if not name:
            raise HTTPException(
                401,
                "the token is unknown or revoked; get a new one with `acclimate fleet enroll`",
                {"WWW-Authenticate": "Bearer"},
            )
        throttle.request(name)
        if model != model_id:
            raise HTTPException(404, "it serves another model; give both the same bundle")
        return name

    @routes.post(
        "/uploads",
        status_code=204,
        openapi_extra={"requestBody": {"required": True, **_FILE}},
        responses={
            204: {"description": "The frame is on disk"},
            408: {"description": "The body was cut short, or came too slowly"},
            413: {"description": f"It is over {upload.MAX_BYTES:,} bytes"},
            422: {"description": "It is not an upload for this model"},
        },
    )
    async def post_upload(request: Request, name: Annotated[str, Depends(device)]) -> None:
        """Store one frame. A repeat is acknowledged, and stored once."""
        with throttle.upload(name):
            data = await _body(request)
            try:
                async with storing:  # in order of arrival, and with one thread beside the loop
                    await anyio.to_thread.run_sync(
                        uploads.accept, data, name, model_id, time.time()
                    )
            except FormatError as error:
                raise HTTPException(422, str(error)) from error
            except TrainerError as error:
                raise later(503, str(error), error.retry_after_s) from error

    @routes.get(
        "/manifest",
        response_class=Response,
        responses={**_DOWNLOAD, 204: {"description": "There is none above `after`"}},
    )
    async def get_manifest(
        name: Annotated[str, Depends(device)],
        after: Annotated[int, Query(ge=0, lt=2**63, description="A sequence number")] = 0,
        max_bytes: _MaxBytes = 2**31,
        status: Annotated[
            str, Header(alias=report.HEADER, description="The device's status, as JSON")
        ] = "",
    ) -> Response:
        """Poll for the list of live profiles."""
        polls.note(name, status[:_MAX_REPORT])
        signed = catalogue.signed_manifest(after)
        return _download(signed, max_bytes) if signed else Response(status_code=204)

    @routes.get(
        "/profiles/{condition}/{version}",
        dependencies=[Depends(device)],
        response_class=Response,
        responses=_DOWNLOAD,
    )
    def get_profile(
        condition: str, version: Annotated[int, Path(ge=1, lt=2**63)], max_bytes: _MaxBytes = 2**31
    ) -> Response:
        """Download a profile that the manifest lists."""
        signed = catalogue.signed_profile(condition, version)
        if signed is None:
            raise HTTPException(404, "that profile does not exist, or was withdrawn")
        return _download(signed, max_bytes)

    return routes


async def _body(request: Request) -> bytes:
    body, declared = bytearray(), int(request.headers.get("Content-Length", 0))
    too_large = HTTPException(413, f"an upload is at most {upload.MAX_BYTES:,} bytes")
    if declared > upload.MAX_BYTES:
        raise too_large
    try:
        with anyio.fail_after(_BODY_TIMEOUT_S):
            async for part in request.stream():
                body += part
                if len(body) > upload.MAX_BYTES:
                    raise too_large
    except (ClientDisconnect, TimeoutError) as error:
        raise HTTPException(408, "the upload was cut short, or came too slowly") from error
    return bytes(body)


def _download(signed: bytes, max_bytes: int) -> Response:
    if len(signed) > max_bytes:
        raise HTTPException(406, f"the file has {len(signed):,} bytes")
    return Response(signed, media_type=_BINARY)
