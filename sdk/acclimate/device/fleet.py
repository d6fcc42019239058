"""A device's verified copy of what the fleet knows: the manifest, and the profiles it needs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from acclimate.device.selection import BUDGET, SAMPLE
from acclimate.formats.arrays import Floats
from acclimate.formats.descriptor import RADIUS, SIZE, Whitening, radius
from acclimate.formats.manifest import Manifest

ProfileId = tuple[str, int]
"""A condition id and a version."""

# A neighbour's profile, with statistics refitted on top, is a better start than the source model.
_REACH = 1.75 * RADIUS


class Match(NamedTuple):
    profile: ProfileId | None
    offset: float
    """How far the profile's condition lies from the one asked about."""
    wanted_frames: int
    """How many the trainer wants from one device."""


@dataclass(frozen=True, eq=False)
class Fleet:
    """Immutable, so that the uplink's thread can replace it while frames are served."""

    whiten: Whitening
    manifest: Manifest
    profiles: Mapping[ProfileId, bytes] = field(default_factory=dict)

    @cached_property
    def _centres(self) -> Floats:
        descriptors = np.array([entry.descriptor for entry in self.manifest.entries])
        return self.whiten(descriptors.reshape(-1, SIZE))

    def match(self, descriptor: Floats) -> Match:
        """What the fleet has for a condition with this descriptor."""
        centre, entries = self.whiten(descriptor), self.manifest.entries
        distances = np.linalg.norm(self._centres - centre, axis=1)
        reach = max(radius(centre), min(_REACH, float(np.linalg.norm(centre)) / 2))
        near = [int(index) for index in np.argsort(distances) if distances[index] < reach]
        wanted = BUDGET
        if near and distances[near[0]] < radius(centre) and entries[near[0]].converged:
            wanted = SAMPLE if entries[near[0]].narrow else 0
        for index in near:
            if entries[index].version:
                profile = entries[index].condition, entries[index].version
                return Match(profile, float(distances[index]), wanted)
        return Match(None, np.inf, wanted)
