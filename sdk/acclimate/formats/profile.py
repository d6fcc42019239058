"""The profile: the parameters for one condition, stored as small changes to the source model."""

from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np

from acclimate.errors import FormatError
from acclimate.formats.arrays import Array
from acclimate.formats.bundle import Bundle
from acclimate.formats.container import Container, Name
from acclimate.formats.descriptor import Descriptor
from acclimate.formats.network import EPSILON, STAGES, Parameters

MAX_BYTES = 16 * 2**20
_DELTA_LEVELS = 15  # deflates to about half a byte per weight
_MAX_LOG_RATIO = 30


class Header(msgspec.Struct, frozen=True):
    model_id: Name
    condition: Name
    version: Annotated[int, msgspec.Meta(ge=1)]
    descriptor: Descriptor
    depth: Annotated[int, msgspec.Meta(ge=0, le=STAGES)]
    """How many stages, from the stem on, a device may refit. With 0 this is the source model."""
    logit_scale: Annotated[float, msgspec.Meta(ge=0.05, le=20)] = 1.0


_FILE = Container("profile", 1, Header, MAX_BYTES, compressed=True)


@dataclass(frozen=True, eq=False)
class Profile:
    header: Header
    parameters: Parameters

    def encode(self, bundle: Bundle) -> bytes:
        """The bytes to sign. Vectors become float16, and convolution deltas 31 levels."""
        source, own = bundle.source, self.parameters
        spread = source.variance + EPSILON
        changes = [
            own.gamma - source.gamma,
            own.beta - source.beta,
            (own.mean - source.mean) / np.sqrt(spread),
            np.log((own.variance + EPSILON) / spread),
        ]
        tensors: dict[str, Array] = {"changes": np.stack(changes).astype(np.float16)}
        for name, delta in own.deltas.items():
            step = np.abs(delta).max(axis=(1, 2, 3), keepdims=True).clip(min=1e-20) / _DELTA_LEVELS
            tensors[f"delta/{name}"] = np.rint(delta / step).astype(np.int8)
            tensors[f"step/{name}"] = step.astype(np.float32)
        header = msgspec.structs.replace(self.header, logit_scale=own.logit_scale)
        return _FILE.pack(header, tensors)

    @classmethod
    def decode(cls, data: bytes, bundle: Bundle) -> "Profile":
        header, tensors = _FILE.unpack(data)
        if header.model_id != bundle.header.model_id:
            raise FormatError(
                f"the profile is for model {header.model_id}, and this bundle holds "
                f"{bundle.header.model_id}: give the trainer and the device the same bundle"
            )
        network, source = bundle.header.network, bundle.source
        changes = _FILE.tensor(tensors, "changes", "float16", 4, network.channels)
        gamma, beta, shift, log_ratio = changes.astype(np.float32)
        if np.abs(log_ratio).max() > _MAX_LOG_RATIO:
            raise FormatError("the profile's variances are out of range")
        deltas = {
            conv.name: _FILE.tensor(tensors, f"delta/{conv.name}", "int8", *conv.shape)
            * _FILE.tensor(tensors, f"step/{conv.name}", "float32", conv.shape[0], 1, 1, 1)
            for conv in network.convs
            if f"delta/{conv.name}" in tensors
        }
        spread = source.variance + EPSILON
        parameters = Parameters(
            source.gamma + gamma,
            source.beta + beta,
            source.mean + shift * np.sqrt(spread),
            (source.variance + spread * np.expm1(log_ratio)).clip(min=0),
            deltas,
            header.logit_scale,
        )
        return cls(header, parameters)
