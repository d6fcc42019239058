"""What the stress benchmark records, and the tables that pool it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np


class Answer(NamedTuple):
    frozen_right: bool
    frozen_confidence: float
    right: bool
    confidence: float


class Record(msgspec.Struct):
    answers: dict[str, dict[str, list[Answer]]] = {}
    """By row of the report, then by mode: `device` or `cloud`."""
    ratios: dict[str, tuple[float, float]] = {}

    def count(self, name: str, amount: float, out_of: float = 1) -> None:
        total, base = self.ratios.get(name, (0, 0))
        self.ratios[name] = total + amount, base + out_of


def pooled(records: Iterable[Record]) -> Record:
    whole = Record()
    for record in records:
        for group, modes in record.answers.items():
            for mode, answers in modes.items():
                whole.answers.setdefault(group, {}).setdefault(mode, []).extend(answers)
        for name, (amount, out_of) in record.ratios.items():
            whole.count(name, amount, out_of)
    return whole


def calibration_error(right: Sequence[float], confidence: Sequence[float]) -> float:
    """Expected calibration error, over ten bins of confidence."""
    bins = np.minimum(np.multiply(confidence, 10).astype(int), 9)
    return float(np.abs(np.bincount(bins, np.subtract(right, confidence))).sum() / len(right))


def tables(record: Record) -> str:
    """Markdown. Each cell sets frozen beside adapted, on the same frames."""
    lines = [
        "| Stream | Accuracy, device alone | With the trainer "
        "| Calibration error, device alone | With the trainer |",
        "|---|---|---|---|---|",
    ]
    for group, modes in record.answers.items():
        accuracies, errors = [], []
        for mode in ("device", "cloud"):
            if mode not in modes:
                accuracies.append("")
                errors.append("")
                continue
            was_right, was_sure, right, sure = np.array(modes[mode], float).T
            before, after = 100 * was_right.mean(), 100 * right.mean()
            accuracies.append(f"{before:.1f} → {after:.1f} ({after - before:+.1f}, n={len(right)})")
            old, new = calibration_error(was_right, was_sure), calibration_error(right, sure)
            errors.append(f"{100 * old:.0f} → {100 * new:.0f}")
        lines.append(f"| {' | '.join([group, *accuracies, *errors])} |")
    lines += ["", "| Measure | Value |", "|---|---|"]
    lines += (f"| {name} | {n / base:.3g} |" for name, (n, base) in record.ratios.items())
    return "\n".join(lines)
