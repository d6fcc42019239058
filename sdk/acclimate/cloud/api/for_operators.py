"""The status page, its buttons and the metrics. All need the operator's password."""

import hmac
import time
from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Path, Query, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse, RedirectResponse
from fastapi.security import HTTPBasic, HTTPBasicCredentials
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from acclimate.cloud import catalogue
from acclimate.cloud.api import pages
from acclimate.cloud.api.metrics import Metrics
from acclimate.cloud.api.polls import Polls
from acclimate.cloud.database import Database
from acclimate.cloud.devices import is_operator
from acclimate.cloud.uploads import Uploads
from acclimate.errors import InputError
from acclimate.formats.bundle import Header
from acclimate.formats.signing import is_loopback

_DEVICES_PER_PAGE = 100
_SAMPLES = 6
_Basic = Annotated[HTTPBasicCredentials | None, Depends(HTTPBasic(auto_error=False))]
_Number = Annotated[int, Path(ge=1, lt=2**63)]
_Proof = Annotated[str, Query(description="From the status page, which other sites cannot read")]


def router(
    database: Database, model: Header, polls: Polls, metrics: Metrics, *, allow_http: bool
) -> APIRouter:
    profiles, uploads = catalogue.Catalogue(database, model.model_id), Uploads(database)

    async def operator(request: Request, credentials: _Basic) -> None:
        local = request.client is not None and is_loopback(request.client.host)
        if not (allow_http or local or request.scope["scheme"] == "https"):
            # Before the challenge, so that a browser never sends the password.
            raise HTTPException(403, "serve with --tls-cert and --tls-key, or with --allow-http")
        if credentials is None or not is_operator(database, credentials.password):
            raise HTTPException(
                401,
                "give any name, and the password that `acclimate fleet password` prints",
                {"WWW-Authenticate": 'Basic realm="Acclimate"'},
            )

    routes = APIRouter(
        tags=["Operators"],
        dependencies=[Depends(operator)],
        responses={
            401: {"description": "The password is wrong"},
            403: {"description": "Plain HTTP from another host, or a wrong proof"},
        },
    )

    def proof_for_forms() -> str:
        return hmac.new(database.signing_key, database.setting("operator"), "sha256").hexdigest()

    def act(proof: str, action: Callable[[], object]) -> Response:
        if not hmac.compare_digest(proof.encode(), proof_for_forms().encode()):
            raise HTTPException(403, "reload the status page, and try again")
        try:
            action()
        except InputError as error:
            raise HTTPException(409, str(error)) from error
        return RedirectResponse("../../#conditions", 303)

    @routes.get("/", response_class=HTMLResponse)
    def status(page: Annotated[int, Query(ge=1, le=10**6)] = 1, find: str = "") -> Response:
        """Devices, those with problems first, and conditions."""
        now, everyone = time.time(), polls.devices()
        found = [device for device in everyone if find.casefold() in device.name.casefold()]
        found.sort(key=lambda device: (device.revoked, not device.problems(now)))
        conditions = []
        for condition in profiles.conditions():
            keys = uploads.keys(condition.number)
            samples = keys[:: max(len(keys) // _SAMPLES, 1)][:_SAMPLES]
            conditions.append((condition, len(keys), samples, profiles.versions(condition.number)))
        return pages.render(
            "status.html",
            model=model,
            now=now,
            enrolled=sum(not device.revoked for device in everyone),
            troubled=sum(bool(device.problems(now)) for device in everyone),
            devices=found[(page - 1) * _DEVICES_PER_PAGE : page * _DEVICES_PER_PAGE],
            find=find,
            page=page,
            pages=-(-len(found) // _DEVICES_PER_PAGE),
            held=uploads.holdings(),
            conditions=conditions,
            proof=proof_for_forms(),
        )

    @routes.get(
        "/frames/{key}",
        response_class=Response,
        responses={200: {"content": {"image/jpeg": {}}}, 404: {"description": "It is gone"}},
    )
    def frame(key: _Number) -> Response:
        """A stored frame."""
        if (stored := uploads.get(key)) is None:
            raise HTTPException(404, "that frame is no longer stored")
        return Response(stored.upload.jpeg, headers=pages.HEADERS, media_type="image/jpeg")

    button = {"status_code": 303, "responses": {409: {"description": "The page was out of date"}}}

    @routes.post("/conditions/{condition}/rollback", response_class=Response, **button)  # type: ignore[arg-type]
    def roll_back(condition: str, version: int, proof: _Proof) -> Response:
        """Withdraw the live version from all devices, and pause the condition's training."""
        return act(proof, lambda: catalogue.roll_back(database, condition, version))

    @routes.post("/conditions/{condition}/resume", response_class=Response, **button)  # type: ignore[arg-type]
    def resume(condition: str, proof: _Proof) -> Response:
        """Train the condition again."""
        return act(proof, lambda: catalogue.resume(database, condition))

    @routes.get("/metrics", response_class=PlainTextResponse)
    def scrape() -> Response:
        """For Prometheus."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return routes
