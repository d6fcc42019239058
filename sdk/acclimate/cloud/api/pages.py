"""Renders the templates. Names are escaped, and the pages may run no script."""

import jinja2
from fastapi.responses import HTMLResponse

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src 'self' data:; "
    "style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}


def _ago(seconds: float) -> str:
    for size, unit in ((86_400, "d"), (3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit} ago"
    return f"{max(seconds, 0):.0f} s ago"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("acclimate.cloud.api"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
)
_templates.filters["ago"] = _ago


def render(template: str, **values: object) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(template).render(values), headers=HEADERS)
