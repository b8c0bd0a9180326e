"""A bench's pages. Each is one file that needs no network."""

import base64
import hashlib
from collections.abc import Iterator
from typing import Any

from harness.bench import wording
from harness.bench.summary import Summary, percent
from harness.pages import text

_PIECES_IN_A_WRITE = 500


def page(summary: Summary) -> Iterator[str]:
    """index.html, in pieces."""
    return render("bench.html", summary=summary)


def render(name: str, **values: Any) -> Iterator[str]:
    """A template that extends bench_base.html. Only its own style and script may run."""
    from markupsafe import Markup

    from harness.pages.templating import template

    style, script = (template(asset).render() for asset in ("bench.css", "bench.js"))
    policy = f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}'"
    stream = template(name).stream(
        policy=Markup(policy),
        style=Markup(style),
        script=Markup(script),
        wording=wording,
        text=text,
        percent=percent,
        **values,
    )
    stream.enable_buffering(_PIECES_IN_A_WRITE)
    return iter(stream)


def _digest(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
