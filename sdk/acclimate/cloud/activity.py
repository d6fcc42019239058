"""What the trainer has done since it started, for the health check and the metrics."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Activity:
    labelled: int = 0
    labelling_s: float = 0
    training_s: float = 0
    rounds: Counter[str] = field(default_factory=Counter)
    """By result: published, unpublished, discarded or failed."""
    failing: bool = False
    """The loop itself has stopped, and waits to start again."""
