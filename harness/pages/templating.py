"""Jinja2, set up so that every value that goes into a page stays text."""

import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import jinja2
from jinja2.bccache import Bucket
from markupsafe import Markup

from harness import __version__
from harness.pages.text import shortened, visible

_TEMPLATES = Path(__file__).parent / "templates"


class _CompiledTemplates(jinja2.FileSystemBytecodeCache):
    """Compiling costs more than all of a short run's evidence, so the result is kept.

    It lies beside the package's own bytecode, and is trusted as that is. Where that folder is
    absent or read-only, each process compiles the templates again.
    """

    def __init__(self) -> None:
        folder = _TEMPLATES.parent / "__pycache__"
        versions = f"{__version__}-{jinja2.__version__}-{sys.implementation.cache_tag}"
        super().__init__(str(folder), f"%s.{versions}.jinja")

    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            super().dump_bytecode(bucket)


def template(name: str) -> jinja2.Template:
    return _environment().get_template(name)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        bytecode_cache=_CompiledTemplates(),
        autoescape=True,
        finalize=_without_controls,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.filters["shortened"] = shortened
    environment.globals["stylesheet"] = Markup((_TEMPLATES / "page.css").read_text("utf-8"))
    return environment


def _without_controls(value: object) -> object:
    """Escaping leaves the characters that reorder or hide text, so those are spelled out first."""
    return visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value
