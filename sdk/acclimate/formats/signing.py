"""Ed25519 signatures, and the token that carries a device's secret and the key it trusts."""

import ipaddress
import re
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from acclimate.errors import FormatError, InputError

_SIGNATURE_BYTES = 64


def sign(data: bytes, private_key: bytes) -> bytes:
    """`data` followed by its signature."""
    return data + Ed25519PrivateKey.from_private_bytes(private_key).sign(data)


def public_key(private_key: bytes) -> bytes:
    return Ed25519PrivateKey.from_private_bytes(private_key).public_key().public_bytes_raw()


def verify(signed: bytes, key: bytes) -> bytes:
    """The data that `sign` was given."""
    data, signature = signed[:-_SIGNATURE_BYTES], signed[-_SIGNATURE_BYTES:]
    try:
        Ed25519PublicKey.from_public_bytes(key).verify(signature, data)
    except (InvalidSignature, ValueError) as error:
        raise FormatError(
            "the signature does not match: the data was altered, or comes from another trainer "
            "than the one that enrolled this device"
        ) from error
    return data


def is_loopback(host: str) -> bool:
    """Whether a secret may travel to or from this host without TLS."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Token(NamedTuple):
    """Only the secret is ever sent. The key pins the trainer that enrolled the device."""

    secret: str
    key: bytes

    @classmethod
    def parse(cls, text: str) -> "Token":
        match = re.fullmatch(r"acc1_([0-9a-f]{32})_([0-9a-f]{64})", text.strip())
        if match is None:
            raise InputError(
                "the token is malformed: copy all of it, from acc1_ on, out of what "
                "`acclimate fleet enroll` printed"
            )
        return cls(match[1], bytes.fromhex(match[2]))

    def encode(self) -> str:
        return f"acc1_{self.secret}_{self.key.hex()}"
