"""What runs inside a check's sandbox, and inside the subject's beside it.

A task may bring its own interpreter, so this package keeps to the syntax and library of Python 3.7.
"""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import Any

_MODULES = {
    "check": ("runner.main", "runner.kind_python", "runner.kind_command"),
    "pytest itself": ("runner.kind_pytest",),
    "pytest": ("runner.main", "runner.kind_pytest"),
    "subject": ("runner.subject", "runner.split"),
}
_WARMED = {"check": "installed", "pytest": "kind_pytest"}


def preload(what: Sequence[str]) -> None:
    """Import now what each fork would otherwise import for itself."""
    for part in what:
        for name in _MODULES[part]:
            import_module(f"harness_helpers.{name}")
        if part in _WARMED:
            import_module(f"{__name__}.{_WARMED[part]}").warm_up()


def run_check(config: dict[str, Any]) -> int:
    """Run one check in the current folder, reporting on descriptor 3."""
    from harness_helpers.runner import main

    return main.run(config)


def run_subject(config: dict[str, Any]) -> int:
    """Serve the check's requests, which arrive on descriptor 3, until killed."""
    from harness_helpers.runner import installed, subject

    installed.prefer_workspace(config, config["subject_workspace"])
    return subject.run(config)
