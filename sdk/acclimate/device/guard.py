"""Notices, without labels, that adapted parameters do worse than the source model."""

from collections import deque

import numpy as np

from acclimate.formats.arrays import Floats

_AUDITS = 24
_EARLY_INTERVAL = 4
_INTERVAL = 128


class Guard:
    """Watches one set of parameters, through a few frames that the source model also sees."""

    def __init__(self) -> None:
        self._frames = 0
        self._pairs: deque[tuple[Floats, Floats]] = deque(maxlen=_AUDITS)

    def wants_audit(self) -> bool:
        """Count a frame. New parameters are audited often, and proven ones seldom."""
        self._frames += 1
        interval = _EARLY_INTERVAL if len(self._pairs) < _AUDITS else _INTERVAL
        return self._frames % interval == 0

    def audit(self, adapted: Floats, source: Floats) -> str | None:
        """Take both models' probabilities for a frame. Returns the reason to fall back, if any."""
        self._pairs.append((adapted, source))
        if len(self._pairs) < _AUDITS:
            return None
        ours, theirs = (np.stack(side) for side in zip(*self._pairs, strict=True))
        return _verdict(ours, theirs)


def _verdict(adapted: Floats, source: Floats) -> str | None:
    # Under a severe shift the source model is confidently wrong, but always in the same few ways.
    # So it is a witness only where it is confident about a variety of classes.
    chance = 1 / source.shape[1]
    confidence = source.max(axis=1)
    overruled = (confidence > 0.75 + chance / 4) & (source.argmax(axis=1) != adapted.argmax(axis=1))
    counts = np.bincount(source.argmax(axis=1)[overruled], minlength=1)
    if overruled.mean() >= 1 / 3 and counts.max() <= (0.5 + chance / 2) * overruled.sum():
        return "it overrules the source model's confident answers"
    if _variation(adapted) < 0.1 * _variation(source):
        return "its answer no longer depends on the frame"
    lead = confidence.mean() - chance
    if lead > 0.5 and adapted.max(axis=1).mean() - chance < 0.3 * lead:
        return "it is far less confident than the source model"
    return None


def _variation(probabilities: Floats) -> float:
    """How much the logits differ from frame to frame."""
    logits = np.log(probabilities + 1e-30)
    return float((logits - logits.mean(axis=1, keepdims=True)).std(axis=0).mean())
