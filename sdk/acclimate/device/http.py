"""The trainer's HTTP API, as a device calls it."""

import math
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime

import httpx
import msgspec

from acclimate.device.budget import Budget
from acclimate.errors import FormatError, InputError, TrainerError
from acclimate.formats import profile, report
from acclimate.formats.signing import is_loopback

_TIMEOUT_S = 20.0
_MAX_REPLY_BYTES = profile.MAX_BYTES + 1024
_REPLY_DEADLINE_S = 1800.0
_MAX_RETRY_AFTER_S = 3600.0
_KEEP_ALIVE_S = 60.0  # two idle polls, so that each does not pay for a TLS handshake
# What the budget is charged for all that is not a body: generous, since a carrier counts packets.
_WIRE_FACTOR = 1.08
_EXCHANGE_BYTES = 2048  # headers, both ways
_REFUSAL_BYTES = 512
_CONNECTION_BYTES = 512
_HANDSHAKE_BYTES = 12_288


class _Refusal(msgspec.Struct):
    detail: str


class HttpTransport:
    """Every try is charged to the `budget`. `status` is asked for a report at each poll."""

    def __init__(
        self,
        server: str,
        secret: str,
        model_id: str,
        budget: Budget,
        status: Callable[[], report.Report] | None = None,
        *,
        allow_http: bool,
    ) -> None:
        try:
            url = httpx.URL(server)
        except httpx.InvalidURL as error:
            raise InputError(f"the server's URL is malformed: {error}") from error
        if url.scheme not in ("http", "https") or not url.host or url.userinfo:
            raise InputError("the server must be a URL like https://trainer.example.com:8470")
        if url.scheme == "http" and not allow_http and not is_loopback(url.host):
            raise InputError(
                f"plain HTTP would expose the token and the frames on the way to {url.host}: use "
                "https://, or on a network that you trust pass --allow-http (allow_http=True)"
            )
        self._server = str(url).rstrip("/")
        self._budget, self._report = budget, status
        self._client = httpx.Client(
            base_url=f"{self._server}/v1/models/{model_id}",
            headers={"Authorization": f"Bearer {secret}", "Accept-Encoding": "identity"},
            limits=httpx.Limits(keepalive_expiry=_KEEP_ALIVE_S),
            timeout=_TIMEOUT_S,
            trust_env=url.scheme == "https",  # a proxy would see a plain request's token
        )

    def upload(self, data: bytes) -> None:
        self._request("POST", "/uploads", data)

    def manifest(self, after: int) -> bytes | None:
        headers = (
            {report.HEADER: msgspec.json.encode(self._report()).decode()} if self._report else {}
        )
        return self._request("GET", "/manifest", headers=headers, after=after) or None

    def profile(self, condition: str, version: int) -> bytes:
        return self._request("GET", f"/profiles/{condition}/{version}")

    def close(self) -> None:
        self._client.close()
        self._budget.close()

    def _request(
        self,
        method: str,
        path: str,
        content: bytes = b"",
        headers: dict[str, str] | None = None,
        **query: int,
    ) -> bytes:
        budget, body = self._budget, bytearray()
        cost = _EXCHANGE_BYTES + _on_the_wire(len(content))
        most = cost + _CONNECTION_BYTES + _HANDSHAKE_BYTES
        budget.require(most + _REFUSAL_BYTES, upload=bool(content))
        if not content:  # a reply cannot be stopped once it is on its way
            room = (budget.left() - most) / _WIRE_FACTOR
            query["max_bytes"] = min(int(room), _MAX_REPLY_BYTES)

        def count(event: str, _: object) -> None:
            if event.endswith("connect_tcp.started"):
                budget.charge(_CONNECTION_BYTES)
            elif event.endswith("start_tls.started"):
                budget.charge(_HANDSHAKE_BYTES)
            elif event.endswith("send_request_headers.started"):
                budget.charge(cost)

        try:
            with self._client.stream(
                method,
                path,
                content=content,
                params=query,
                headers=headers,
                extensions={"trace": count},
            ) as response:
                # In full and at once, since what is cut short may have been carried nonetheless.
                paid = min(int(response.headers.get("Content-Length", 0)), _MAX_REPLY_BYTES)
                budget.charge(_on_the_wire(paid))
                deadline = time.monotonic() + _REPLY_DEADLINE_S
                for part in response.iter_raw():
                    body += part
                    budget.charge(_on_the_wire(max(len(body) - paid, 0)))
                    paid = max(paid, len(body))
                    if paid > _MAX_REPLY_BYTES or budget.used > budget.limit:
                        raise TrainerError(f"The reply from {self._server} is too large")
                    if time.monotonic() > deadline:
                        raise TrainerError(f"The reply from {self._server} is too slow")
        except httpx.HTTPError as error:
            raise TrainerError(
                f"Cannot reach the trainer at {self._server} ({error or 'timed out'}): check the "
                "URL, and that `acclimate serve` is running"
            ) from error
        if response.is_success:
            return bytes(body)
        if response.status_code == 406:
            raise budget.spent()
        try:
            reason = msgspec.json.decode(body, type=_Refusal).detail
        except (msgspec.DecodeError, ValueError, RecursionError):
            reason = f"status {response.status_code}; check that the URL is the trainer's"
        if response.status_code in (413, 422):
            raise FormatError(reason)
        raise TrainerError(
            f"The trainer at {self._server} refused a request: {reason}",
            _retry_after_s(response.headers),
        )


def _on_the_wire(size: int) -> int:
    return math.floor(size * _WIRE_FACTOR)


def _retry_after_s(headers: httpx.Headers) -> float:
    """A date counts from the reply's own, since the device's clock may be wrong."""
    value = headers.get("Retry-After", "0")
    try:
        seconds = (
            float(value)
            if value.isdecimal()
            else (
                parsedate_to_datetime(value) - parsedate_to_datetime(headers["Date"])
            ).total_seconds()
        )
    except (KeyError, TypeError, ValueError):
        return 0
    return min(max(seconds, 0), _MAX_RETRY_AFTER_S)
