"""Telling the tests that a task declares from those that only one version of the code has."""

import posixpath
import re

from harness.checks.inventory import Inventory
from harness.checks.protected import ProtectedPaths
from harness.checks.runners.description import Runner
from harness.checks.runners.reports import WHOLE
from harness.checks.runners.steering import Steering

_WORD = re.compile(r"\w+")


class DeclaredTests:
    """All correct work has a test whose name is written in the task's own tests.

    It need not have one that the solution brings, or one whose name is made as the tests run.
    """

    def __init__(
        self, runner: Runner, steering: Steering, inventory: Inventory, protected: ProtectedPaths
    ) -> None:
        def text(path: str) -> str:
            return (protected.read(path) or b"").decode(errors="replace")

        paths = inventory.tree.entries
        names = {name for each in runner.manifest for name in each.names}
        manifests = (path for path in paths if posixpath.basename(path) in names)
        sources = (
            path for path in (*steering.test_files, *manifests) if "node_modules/" not in path
        )
        self._words = {word for path in sources for word in _WORD.findall(text(path))}
        self._inline = {
            re.compile(each.ids): {
                name
                for path in (*paths, *inventory.task.check_files)
                if path.endswith(each.suffix)
                for name in re.findall(each.declaration, text(path))
            }
            for each in runner.inline_tests
        }
        # An id names its file by a path, a module or a class, and each of these holds the stem.
        solved = (p for p in inventory.solution if steering.is_test(p) and protected.asked_for(p))
        stems = (posixpath.splitext(posixpath.basename(path))[0] for path in solved)
        self._solutions_files = [re.compile(rf"\b{re.escape(stem)}\b") for stem in stems]

    def is_solutions_own(self, test: str) -> bool:
        """Whether the test comes with the solution, so that other work would not have it."""
        if self._is_inline(test):
            return self.is_undeclared_inline(test)
        return any(stem.search(test) for stem in self._solutions_files)

    def is_undeclared_inline(self, test: str) -> bool:
        """Whether the test lies among the code, where the task declares none of that name."""
        return any(ids.match(test) and _name(test) not in got for ids, got in self._inline.items())

    def _is_inline(self, test: str) -> bool:
        return any(ids.match(test) for ids in self._inline)

    def has(self, test: str) -> bool:
        if test.endswith(WHOLE) or self.is_solutions_own(test):
            return False
        return self._is_inline(test) or self._words.issuperset(_WORD.findall(_name(test)))


def _name(test: str) -> str:
    return test.partition("[")[0].rpartition("::")[2]
