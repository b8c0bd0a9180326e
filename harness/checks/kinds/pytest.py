"""A `pytest` check, which has a result for each test."""

import posixpath
from typing import Any

from harness.checks.kinds.base import Kind, Places
from harness.checks.outcome import Outcome
from harness.checks.report import Report


class PytestKind(Kind):
    def refusal(self) -> str | None:
        words = self.check.pytest or []
        if "--pyargs" in words:
            return None
        targets = []
        for previous, word in zip(["", *words], words, strict=False):
            may_be_a_value = previous.startswith("-") and "=" not in previous
            if not word.startswith(("-", "@")) and not may_be_a_value:
                targets.append(posixpath.normpath(word.partition("::")[0]))
        return self._missing(targets)

    def config(self, places: Places) -> dict[str, Any]:
        return {
            **super().config(places),
            "pytest": self.check.pytest,
            "expect": bool(self.check.expect),
            "plugins": self.protected.settings.registered,
            "settings_folder": self.protected.settings.folder,
        }

    def read(self, report: Report) -> Outcome:
        # With `expect`, a test that it does not name may fail, and pytest then exits with 1.
        normal = report.end in ((0, 1) if self.check.expect else (0,))
        return Outcome(
            tests={**({} if self.check.expect else report.uncollected), **report.tests},
            messages=report.messages,
            ending=report.ending,
            bad_status=None if normal else "the session did not end normally",
        )
