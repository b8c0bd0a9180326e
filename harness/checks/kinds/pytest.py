"""A `pytest` check, which has a result for each test."""

import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from harness.checks.kinds import pytest_collection
from harness.checks.kinds.base import Kind, Places
from harness.checks.outcome import SKIPS, Outcome
from harness.checks.protected import parents
from harness.checks.report import Report

# pytest's own options that take no value, or have it attached. What follows one is a target.
_COMPLETE_OPTION = re.compile(
    r"-[qvxsl]+|-[qvxsl]*[rkmpWocn].+|--[\w-]+=.*|--(no|strict|disable|runxfail|quiet|verbose)"
    r"(-[\w-]+)?|--(exitfirst|showlocals|full-trace|cache-clear|continue-on-collection-errors"
    r"|doctest-modules|doctest-continue-on-failure|noconftest|setup-show|keep-duplicates)?",
    re.DOTALL,
)


class PytestKind(Kind):
    def refusal(self) -> str | None:
        return self._missing(self._targets()) or self._unrunnable_doctests()

    def config(self, places: Places) -> dict[str, Any]:
        arguments = list(map(self.placement.locate, self.check.pytest or ()))
        root = self.placement.root_for(arguments)
        return {
            **super().config(places),
            "pytest": arguments,
            "rootdir": root,
            "expect": bool(self.check.expect),
            "plugins": self.protected.settings.registered,
            "settings_folder": "" if root else self.protected.settings.folder,
        }

    def read(self, report: Report) -> Outcome:
        uncollected = report.uncollected
        if self.check.expect:
            # An expected test in a file that failed to load is then one that did not run.
            uncollected = {path: how for path, how in uncollected.items() if how in SKIPS}
        # With `expect`, a test that it does not name may fail, and pytest then exits with 1.
        normal = report.end in ((0, 1) if self.check.expect else (0,))
        return Outcome(
            tests={**uncollected, **report.tests},
            conditional=report.conditional,
            messages=report.messages,
            ending=report.ending,
            bad_status=None if normal else "the session did not end normally",
        )

    def tests_depend_on(self, changed: list[str]) -> bool:
        if any(self._may_hold_doctests(path) and self._has_doctests(path) for path in changed):
            return True
        return bool(changed) and self._tests_may_vary

    def is_required(self, test: str) -> bool:
        path, _, name = test.partition("::")
        if path in self._own:
            return bool(name)
        # Of the tests in the worker's own files, correct work need keep only the doctests that it
        # was given. The last part of such an id is the name of a definition, or of the file.
        if not self._may_hold_doctests(path) or not self._has_doctests(path):
            return False
        last = name.rpartition(".")[2]
        definition = rb"\b(def|class) " + re.escape(last.encode(errors="replace")) + rb"\b"
        return last in path or bool(re.search(definition, self.protected.read(path) or b""))

    def test_files(self) -> list[str]:
        paths = self.placement.files_under(self._targets()) or filter(self._is_searched, self._own)
        return sorted(path for path in paths if path.endswith(".py"))

    @cached_property
    def _own(self) -> set[str]:
        return set(self.protected.own_files())

    @cached_property
    def _tests_may_vary(self) -> bool:
        return any(
            pytest_collection.may_vary(self.protected.read(path) or b"")
            for path in self._own
            if path.endswith(".py")
            and (self._is_searched(path) or posixpath.basename(path) == "conftest.py")
        )

    def _targets(self) -> Iterator[str]:
        """The arguments that are sure to be paths, and not the value of some plugin's option."""
        words = self.check.pytest or []
        for previous, word in zip(["", *words], [] if "--pyargs" in words else words, strict=False):
            may_be_a_value = previous.startswith("-") and not _COMPLETE_OPTION.fullmatch(previous)
            if not word.startswith(("-", "@")) and not may_be_a_value:
                yield posixpath.normpath(word.partition("::")[0])

    @cached_property
    def _searched(self) -> set[str]:
        """The files and folders in which pytest looks for tests."""
        given = {path for path in self.protected.targets if self.protected.exists(path)}
        return given or set(self.protected.settings.test_paths) or {""}

    def _is_searched(self, path: str) -> bool:
        return not self._searched.isdisjoint((path, *parents(path)))

    def _may_hold_doctests(self, path: str) -> bool:
        globs, name = self.protected.settings.doctest_names, posixpath.basename(path)
        return any(fnmatchcase(name, glob) for glob in globs) and self._is_searched(path)

    def _has_doctests(self, path: str) -> bool:
        return b">>>" in (self.protected.read(path) or b"")

    def _unrunnable_doctests(self) -> str | None:
        """With `expect` the task says which tests count, so none can vanish unnoticed."""
        if self.check.trust != "split" or self.check.expect:
            return None
        for path in self.inventory.tree.entries if self.protected.settings.doctest_names else ():
            if path not in self._own and self._may_hold_doctests(path) and self._has_doctests(path):
                return (
                    f"the doctests of {path} cannot run under split trust, where that file is "
                    'the worker\'s. Move them to a file in checks/, or set trust = "shared".'
                )
        return None
