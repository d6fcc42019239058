"""A comparison as a table, as JSON and as a plot."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
import numpy as np
from matplotlib.figure import Figure

from acclimate.bench.compare.runner import Result, Score


def _accuracy(scores: Sequence[Score]) -> float:
    return sum(s.right for s in scores) / sum(s.frames for s in scores)


class Summary(msgspec.Struct):
    accuracy: float
    never_uploaded_accuracy: float
    uploaded_share: float
    uploaded_bytes: int
    downloaded_bytes: int
    device_ms_per_frame: float
    trainer_s: float
    by_domain: dict[str, float]
    by_visit: dict[int, float]

    @classmethod
    def of(cls, result: Result) -> "Summary":
        scores, costs = result.scores, result.costs
        frames = sum(s.frames for s in scores)
        return cls(
            _accuracy(scores),
            sum(s.private_right for s in scores) / sum(s.private_frames for s in scores),
            costs.uploads / frames,
            costs.uploaded_bytes,
            costs.downloaded_bytes,
            1000 * result.device_s / frames,
            costs.trainer_s,
            {s.domain: _accuracy([t for t in scores if t.domain == s.domain]) for s in scores},
            {s.visit: _accuracy([t for t in scores if t.visit == s.visit]) for s in scores},
        )


def write(results: Sequence[Result], settings: Mapping[str, object], folder: Path) -> str:
    """Saves `table.md`, `summary.json` and `plot.png`, and returns the table."""
    summaries = {result.method: Summary.of(result) for result in results}
    lines = [
        "| Method | Accuracy | Never uploaded | Uploads | MB up | MB down | Device ms "
        "| Trainer s |",
        "|---|---|---|---|---|---|---|---|",
        *(
            f"| {name} | {100 * s.accuracy:.1f} | {100 * s.never_uploaded_accuracy:.1f} "
            f"| {s.uploaded_share:.0%} | {s.uploaded_bytes / 1e6:.1f} "
            f"| {s.downloaded_bytes / 1e6:.1f} | {s.device_ms_per_frame:.1f} | {s.trainer_s:.0f} |"
            for name, s in summaries.items()
        ),
    ]
    (folder / "table.md").write_text((table := "\n".join(lines)) + "\n")
    document = msgspec.json.encode({"settings": settings, "methods": summaries})
    (folder / "summary.json").write_bytes(msgspec.json.format(document))
    _plot(results).savefig(folder / "plot.png", dpi=110)
    return table


def _plot(results: Sequence[Result]) -> Figure:
    figure = Figure(figsize=(11, 5), layout="constrained")
    axes, scores = figure.add_subplot(ylabel="Accuracy, %"), results[0].scores
    for result in results:
        shares = [100 * _accuracy([score]) for score in result.scores]
        width = 3 if result.method == "acclimate" else 1.2
        axes.plot(shares, marker=".", linewidth=width, label=result.method)
    ticks = np.arange(0, len(scores), -(-len(scores) // 30))
    axes.set_xticks(ticks, [scores[tick].domain for tick in ticks], rotation=40, ha="right")
    figure.legend(loc="outside right upper")
    return figure
