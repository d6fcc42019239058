"""One self-contained HTML page."""

import base64
import io
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

import jinja2
from PIL import Image

from acclimate.bench.evaluation.replay import Replay, Spread
from acclimate.bench.evaluation.scores import MEASURES, TITLES, truths


def page(
    summary: Mapping[str, Any], replay: Replay, classes: Sequence[str], verdicts: Sequence[str]
) -> bytes:
    """`verdicts` say how the teacher was chosen."""
    truth = truths(replay)

    def pictures(spread: Spread) -> list[dict[str, str]]:
        shown = []
        for number, frame in spread.frames.items():
            row, jpeg = replay.rows[number], io.BytesIO()
            Image.fromarray(frame).resize((160, 160)).save(jpeg, "JPEG", quality=80)
            shown.append(
                {
                    "jpeg": base64.b64encode(jpeg.getvalue()).decode(),
                    "file": row.name,
                    "truth": classes[truth[number]] if truth[number] >= 0 else "",
                    "before": classes[row.answers[0]],
                    "after": classes[row.answers[-1]],
                }
            )
        return shown

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    template = environment.from_string(
        files(__package__).joinpath("report.html").read_text("utf-8")
    )
    text = template.render(
        s=summary,
        measure=summary["measure"],
        heading=MEASURES.get(summary["measure"]),
        titles=TITLES,
        verdicts=verdicts,
        samples={name: pictures(spread) for name, spread in replay.conditions.items()},
        examples={"fixed": pictures(replay.fixed), "broken": pictures(replay.broken)},
    )
    return text.encode(errors="replace")  # a file's name need not be valid Unicode
