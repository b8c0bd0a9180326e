"""What every kind of check provides."""

import os
import secrets
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple

from harness.checks.edits import Edit, SetAside
from harness.checks.inventory import Inventory
from harness.checks.outcome import Outcome
from harness.checks.placement import Placement
from harness.checks.protected import ProtectedPaths
from harness.checks.report import Report
from harness.task import Check
from harness.trees.paths import is_within
from harness.trees.tree import Tree

# A fork of the launcher can honour these. Any other PYTHON variable needs a new interpreter.
_LATE_VARIABLES = {"PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED"}
_PRELOADED = {"pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments"}


class Places(NamedTuple):
    """Paths as the sandboxes see them."""

    workspace: str
    subject_workspace: str
    exchange: str
    lib: str
    bin: str


class Kind(ABC):
    """One check of a task: its settings, what it sets aside, and how its results are read.

    It is made from the task and the starting tree alone, and serves every run of the check.
    """

    def __init__(self, inventory: Inventory, check: Check, workspace: str) -> None:
        self.placement = Placement(check.checks_at, inventory.task.check_files)
        if check.checks_at:
            inventory = inventory.without_check_files
        self.inventory = inventory
        self.task = inventory.task
        self.check = check
        self.workspace = workspace
        self.protected = ProtectedPaths(inventory, check, workspace)

    def refusal(self) -> str | None:
        """Why no work could make this check pass, with the remedy. Asked before the agent runs."""
        return None

    def set_aside(self, after: Tree, changed: list[str]) -> Iterable[SetAside]:
        """This kind's own rules for the `changed` paths of the worker's tree `after`.

        They add to the rules of `protected`, which every kind has, as any check may start Python.
        """
        return ()

    def prepare(self, after: Tree) -> Iterable[Edit]:
        """Edits to the check's clone that undo no change of the worker's, and make no finding."""
        return ()

    def empty_folders(self) -> list[str]:
        """Paths outside the workspace at which the check needs a new folder."""
        return []

    def tests_depend_on(self, changed: list[str]) -> bool:
        """Whether changes to these paths could make a test vanish from the results.

        If so, the tests are compared with the reference's, and each missing one fails.
        """
        return False

    def is_required(self, test: str) -> bool:
        """Whether all correct work has this test of the reference, and not only the solution."""
        return True

    def test_files(self) -> list[str]:
        """The files that may hold the check's expectations, and that the worker cannot change."""
        protected = filter(self.protected.protects, self.inventory.tree.entries)
        hidden = self.placement.files or self.task.check_files
        return sorted({*hidden, *(protected if self.check.protect else ())})

    def subject_config(self, places: Places) -> dict[str, Any]:
        """What the subject is told. The worker's code can read all of it."""
        names = {**self.task.environment.env, **self.check.env}
        fresh = any(name.startswith("PYTHON") and name not in _LATE_VARIABLES for name in names)
        return {
            **places._asdict(),
            "objects": self.check.objects,
            "in_image": self.task.environment.has_image,
            # A fork of the launcher has already imported the installed pytest.
            "fresh": fresh or not _PRELOADED.isdisjoint(self.inventory.root_modules),
            "import_roots": self.inventory.import_roots_as_text,
            "python_is_subjects": self.check.trust == "split" and self._has_own_python(),
        }

    def _has_own_python(self) -> bool:
        """Whether the task's path leads to a Python inside the workspace."""
        entries = self.inventory.tree.entries
        return any(f"{folder}/python3" in entries for folder in self.protected.path_folders)

    def config(self, places: Places) -> dict[str, Any]:
        """What harness_helpers.runner is told in the check's sandbox. Each kind adds to it."""
        own = self.protected.own_files()
        return {
            **self.subject_config(places),
            "token": secrets.token_hex(16),
            "kind": self.check.kind,
            "trust": self.check.trust,
            "python": sys.executable,
            "task_python": self._task_python(),
            "own": [*own, *self.placement.absolute_paths()],
            "has_solution": bool(self.inventory.solution),
            **self._modules(own),
        }

    def _modules(self, own: list[str]) -> dict[str, list[str]]:
        """The workspace's modules, for the runner's rules on imports.

        These lists grow with the tree, so a check gets only those that its rules read.
        """
        if self.check.trust == "shared":
            return {} if self.check.command else {"known": self.inventory.modules}
        return {
            "known": self.inventory.modules,
            "module_paths": self.inventory.module_paths(own),
            "namespaces": self.inventory.namespaces,
        }

    def _task_python(self) -> str | None:
        """The python3 that the task's path gives on the host, which the sandbox might not show."""
        environment = self.task.environment
        folders = [] if environment.has_image else environment.path
        outside = (f for f in folders if f.startswith("/") and not is_within(f, self.workspace))
        return next(filter(os.path.lexists, (f"{folder}/python3" for folder in outside)), None)

    @abstractmethod
    def read(self, report: Report) -> Outcome:
        """Fill in `tests`, `messages`, `ending`, `bad_status` and `notes` from one run."""

    def readable(self, output: bytes) -> bytes:
        """What the check printed, as its owner should see it."""
        return output

    def _missing(self, paths: Iterable[str]) -> str | None:
        """A refusal for the first of `paths` that the task neither has nor asks the agent for."""
        for path in paths:
            made = self.check.trust == "shared" and self.protected.asked_for(path)
            if not (self.protected.exists(path) or self.placement.holds(path) or made):
                return (
                    f"{path} is in neither checks/ nor the workspace. Give its path from the top "
                    "of checks/."
                )
        return None
