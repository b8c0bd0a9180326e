"""A `python` check: a script that passes if it reaches its end."""

import posixpath
from typing import Any

from harness.checks.kinds.base import Kind, Places
from harness.checks.outcome import Outcome
from harness.checks.report import Report


class PythonKind(Kind):
    @property
    def _script(self) -> str:
        return posixpath.normpath(self.check.python or "")

    def refusal(self) -> str | None:
        return self._missing([self._script])

    def test_files(self) -> list[str]:
        return self.placement.files_under([self._script]) or [self._script]

    def config(self, places: Places) -> dict[str, Any]:
        return {**super().config(places), "python_script": self.placement.locate(self._script)}

    def read(self, report: Report) -> Outcome:
        bad_status = "ended with a failing status" if report.end else None
        # The only tests that a script reports are those that unittest skipped.
        return Outcome(
            report.tests, report.conditional, ending=report.ending, bad_status=bad_status
        )
