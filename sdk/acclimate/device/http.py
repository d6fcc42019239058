"""The trainer's HTTP API, as a device calls it."""

import ipaddress

import httpx
import msgspec

from acclimate.errors import FormatError, InputError, TrainerError
from acclimate.formats import profile

_TIMEOUT_S = 20.0
_MAX_REPLY_BYTES = profile.MAX_BYTES + 1024


class _Refusal(msgspec.Struct):
    detail: str


class HttpTransport:
    def __init__(self, server: str, secret: str, model_id: str, *, allow_http: bool) -> None:
        try:
            url = httpx.URL(server)
        except httpx.InvalidURL as error:
            raise InputError(f"the server's URL is malformed: {error}") from error
        if url.scheme not in ("http", "https") or not url.host or url.userinfo:
            raise InputError("the server must be a URL like https://trainer.example.com:8470")
        if url.scheme == "http" and not allow_http and not _is_loopback(url.host):
            raise InputError(
                f"plain HTTP would expose the token and the frames on the way to {url.host}: use "
                "https://, or on a network that you trust pass --allow-http (allow_http=True)"
            )
        self._server = str(url).rstrip("/")
        self._client = httpx.Client(
            base_url=f"{self._server}/v1/models/{model_id}",
            headers={"Authorization": f"Bearer {secret}"},
            timeout=_TIMEOUT_S,
            trust_env=url.scheme == "https",  # a proxy would see a plain request's token
        )

    def upload(self, data: bytes) -> None:
        self._request("POST", "/uploads", data)

    def manifest(self, after: int) -> bytes | None:
        return self._request("GET", f"/manifest?after={after}") or None

    def profile(self, condition: str, version: int) -> bytes:
        return self._request("GET", f"/profiles/{condition}/{version}")

    def close(self) -> None:
        self._client.close()

    def _request(self, method: str, path: str, content: bytes | None = None) -> bytes:
        body = bytearray()
        try:
            with self._client.stream(method, path, content=content) as response:
                for part in response.iter_bytes():
                    body += part
                    if len(body) > _MAX_REPLY_BYTES:
                        raise TrainerError(f"The reply from {self._server} is too large")
        except httpx.HTTPError as error:
            raise TrainerError(
                f"Cannot reach the trainer at {self._server} ({error or 'timed out'}): check the "
                "URL, and that `acclimate serve` is running"
            ) from error
        if response.is_success:
            return bytes(body)
        try:
            reason = msgspec.json.decode(body, type=_Refusal).detail
        except msgspec.DecodeError:
            reason = f"status {response.status_code}; check that the URL is the trainer's"
        if response.status_code in (413, 422):
            raise FormatError(reason)
        raise TrainerError(f"The trainer at {self._server} refused a request: {reason}")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
