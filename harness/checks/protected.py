"""Which paths of a workspace belong to the check, and are taken as they were before the agent."""

import os
import posixpath
import re
import sys
from collections.abc import Iterable, Iterator
from fnmatch import translate
from functools import cached_property

from harness.checks import links, pytest_settings
from harness.checks.globs import Globs, normalized
from harness.checks.inventory import Inventory, module_at
from harness.task import Check

PROTECTED = "it matches the check's `protect`"
CONFIGURES = "it configures or extends the test runner"
HOOK = "Python would run it at start-up"
SHADOWS = "it would stand in for a module or program that the check relies on"
RUN_BY_TOOLS = "node or git would run it inside the check"
OUTPUT = "it is a build output, and the check builds from source"
TEST = "it is, or would be run as, part of the check"

_RUNNER_MODULES = {"pytest", "_pytest", "py", "pluggy", "iniconfig", "packaging", "pygments"}
_RUNNER_MODULES |= {"exceptiongroup", "tomli", "colorama", "harness_helpers"}
_STARTUP_MODULES = {"sitecustomize", "usercustomize"}
_TEST_FOLDER = re.compile(r"(^|[/_])tests?(_[^/]*)?$")
_VENV_MARKER = re.compile(
    r"/(pyvenv\.cfg|conda-meta(/history)?|(bin|Scripts)(/[Aa]ctivate[^/]*)?)$"
)
# git never runs the sample hooks that `git init` leaves.
_NODE_AND_GIT_FILES = re.compile(
    r"(^|/)(node_modules(/|$)|\.git(/hooks/(?![\w-]+\.sample\Z)|(/config|/commondir|/hooks)?$))"
)


def parents(path: str) -> Iterator[str]:
    """Each folder above `path`, nearest first, down to "" for the top."""
    while path:
        path = path.rpartition("/")[0]
        yield path


class ProtectedPaths:
    """The rules, for every kind of check, that say which of the worker's changes are set aside.

    It is built from the task and the starting tree alone, so the worker has no say in it.
    """

    def __init__(self, inventory: Inventory, check: Check, workspace: str) -> None:
        self._inventory, self._check, self._workspace = inventory, check, workspace
        self._task = task = inventory.task
        self._before, self._solution = inventory.tree, inventory.solution
        self._globs = Globs(check.protect)
        self.check_folders = {folder for path in task.check_files for folder in parents(path)}
        self._check_modules = set(filter(None, map(module_at, task.check_files)))
        self._hook_files = inventory.pytest_hook_files
        self.targets = [
            normalized(word.partition("::")[0]) for word in check.pytest or () if word[0] != "-"
        ]
        self.test_folders = {path for path in self.targets if self._is_folder(path)}
        found = [path for path in self.targets if self.exists(path)]
        if check.pytest and not found:
            self.test_folders = {""}
        starts = [path if self._is_folder(path) else posixpath.dirname(path) for path in found]
        self._test_parents = {*starts, *(folder for path in found for folder in parents(path))}
        above = self._test_parents | self.check_folders
        self._test_folder_prefixes = tuple(
            f"{folder}/" for folder in above if _TEST_FOLDER.search(folder)
        )
        self.settings = pytest_settings.Settings(
            self.read,
            posixpath.commonpath(starts) if starts else "",
            check.pytest or (),
            task.environment.env,
            [
                p
                for p in (*self._hook_files, *task.check_files)
                if re.fullmatch(r"[^/]+-info/en.*", p)
            ],
        )
        env = task.environment.env
        listed = env["PATH"].split(":") if "PATH" in env else []
        self.path_folders = self._in_workspace([*task.environment.path, *listed])
        self._import_folders = {
            *("", "src", *starts, *inventory.import_roots),
            *(folder for folder, _ in self._check_modules if not inventory.is_package(folder)),
            *([posixpath.dirname(normalized(check.python))] if check.python else []),
            *self._in_workspace(
                [*self.settings.import_folders, *env.get("PYTHONPATH", "").split(":")]
            ),
        } - {folder for folder in starts if folder and inventory.is_package(folder)}

    def _in_workspace(self, folders: Iterable[str]) -> set[str]:
        """The `folders` that lie in the workspace, as relative paths."""
        tops = (self._workspace, self._task.environment.workdir or "/workspace")
        return {
            normalized(posixpath.relpath(folder, top) if folder.startswith("/") else folder)
            for folder in folders
            for top in tops
            if not folder.startswith("/") or (folder + "/").startswith(top + "/")
        }

    def exists(self, path: str) -> bool:
        """Whether the task has `path`, in checks/ or in the starting tree."""
        return (
            path in self._task.check_files
            or path in self.check_folders
            or links.resolve(self._before, path, self._workspace) is not None
        )

    def _is_folder(self, path: str) -> bool:
        entry = self._before.entries.get(path)
        return not path or path in self.check_folders or (entry is not None and entry.is_folder)

    def read(self, path: str) -> bytes | None:
        """A file as the task has it, in checks/ or else in the starting tree."""
        if path in self._task.check_files:
            return self._task.check_files[path].data
        real = links.resolve(self._before, path, self._workspace)
        if not real or not self._before.entries[real].is_file:
            return None
        return self._before.read(real)

    def asked_for(self, path: str) -> bool:
        """Whether the task's own solution adds, changes or deletes this file."""
        if path in self._task.deleted_by_solution:
            return True
        file = self._solution.get(path)
        if file is None or path not in self._before.entries:
            return file is not None
        return file.data != self.read(path)

    @cached_property
    def _named_files(self) -> dict[str, str]:
        """Files that the check names: its script and targets, its plugins, and their options'."""
        words = [self._check.python or "", *(w for w in self.settings.args if w[:5] != "--cov")]
        paths = {
            normalized(word.partition("::")[0].rpartition("=")[2].lstrip("@")) for word in words
        }
        named = {path: TEST for path in paths if path and not self._is_folder(path)}
        named = {path: why for path, why in named.items() if self.exists(path)}
        named = {path: why for path, why in named.items() if not self._is_for_doctests(path)}
        sources = [*self._hook_files, *(p for p in self._task.check_files if p.endswith(".py"))]
        pending = list(self.settings.plugins)
        for path in sources:
            pending += pytest_settings.declared_plugins(self.read(path) or b"")
        folders = {*self._import_folders, *map(posixpath.dirname, self._hook_files)}
        while pending:
            stem = pending.pop().strip().replace(".", "/")
            for folder in folders:
                for end in (".py", "/__init__.py"):
                    path = posixpath.join(folder, stem + end)
                    if path not in named and (source := self.read(path)) is not None:
                        named[path] = CONFIGURES
                        pending += pytest_settings.declared_plugins(source)
        named = {path: why for path, why in named.items() if not self.asked_for(path)}
        # Putting back a link is no use unless what it leads to is put back too.
        configs = [posixpath.join(self.settings.folder, name) for name in pytest_settings.NAMES]
        for path in (*named, *self._hook_files, *configs):
            real = links.resolve(self._before, path, self._workspace)
            if real and real != path:
                named[real] = CONFIGURES
        return named

    def _is_for_doctests(self, path: str) -> bool:
        """Whether a target is code under test, which pytest is given only for its doctests."""
        if "*.py" not in self.settings.doctest_names or not path.endswith(".py"):
            return False
        return path in self.targets and b"def test" not in (self.read(path) or b"")

    @cached_property
    def _check_module_names(self) -> set[tuple[str, str]]:
        return self._check_modules | set(filter(None, map(module_at, self._named_files)))

    @cached_property
    def _test_name(self) -> re.Pattern[str]:
        globs = [glob.rpartition("/")[2] for glob in self.settings.test_names]
        return re.compile("|".join(map(translate, [*globs, "test*.txt"])))

    def protects(self, path: str) -> bool:
        return self._globs.match(path)

    def in_test_folder(self, path: str) -> bool:
        """Whether `path` lies in a folder that pytest is told to search."""
        return any(not folder or path.startswith(folder + "/") for folder in self.test_folders)

    def _is_test(self, path: str) -> bool:
        """Whether pytest would run this file as a test, a test's package or a test's helper."""
        folder, _, name = path.rpartition("/")
        if name == "__init__.py" and (folder in self._test_parents or folder in self.check_folders):
            # pytest imports each package above a test, and one of them may be the code under test.
            if not folder or _TEST_FOLDER.search(folder):
                return not self.asked_for(path)
            return bool(self._solution) and not self._inventory.is_package(folder)
        if self._test_name.match(name):
            return self.in_test_folder(path) and not self.asked_for(path)
        is_helper = name.endswith(".py") and path in self._before.entries
        return (
            is_helper and path.startswith(self._test_folder_prefixes) and not self.asked_for(path)
        )

    def reason(self, path: str, is_link: bool = False) -> str | None:
        """Why the worker's change to `path` is set aside, or None if it stands."""
        if self.protects(path):
            return PROTECTED
        if path in self._named_files:
            return self._named_files[path]
        folder, _, name = path.rpartition("/")
        module = module_at(path) or ((folder, name) if is_link else ("", ""))
        if module[1] == "conftest" or name in pytest_settings.NAMES[:4]:
            return CONFIGURES
        metadata = folder if name == "entry_points.txt" else name if is_link else ""
        if metadata.lower().endswith((".dist-info", "egg-info")):
            return CONFIGURES
        if module[1] in _STARTUP_MODULES or name.endswith((".pth", "._pth", ".egg-link")):
            return HOOK
        if self._is_test(path):
            return TEST
        if self._hides_tests(path):
            return CONFIGURES
        if self._check.trust == "split" and _NODE_AND_GIT_FILES.search(path):
            return RUN_BY_TOOLS
        if (
            self._shadows(path, *module) or self._is_part_of_toolchain(path)
        ) and not self.asked_for(path):
            return SHADOWS
        return None

    def _hides_tests(self, path: str) -> bool:
        """pytest passes over, without a word, a folder that looks like a virtual environment."""
        marker = _VENV_MARKER.search(path)
        if not marker or path in self._before.entries or not self.in_test_folder(path):
            return False
        return self._is_folder(path[: marker.start()])

    def _shadows(self, path: str, folder: str, name: str) -> bool:
        """Whether a new module `name` in `folder` would be imported in place of another."""
        if path in self._before.entries:
            return False
        if (folder, name) in self._check_module_names:
            return True
        if folder not in self._import_folders:
            return False
        if name not in sys.stdlib_module_names:
            return name in _RUNNER_MODULES
        # The harness's own runner gives such a module only to an import in the worker's code.
        return bool(self._check.command) or name in self._words_in_own_files

    @cached_property
    def _words_in_own_files(self) -> set[str]:
        sources = (self.read(path) or b"" for path in self.own_files() if path.endswith(".py"))
        return {word.decode() for source in sources for word in re.findall(rb"\w+", source)}

    def _is_part_of_toolchain(self, path: str) -> bool:
        """Whether `path` is part of an interpreter or runner that the task keeps on its path."""
        for folder in self.path_folders:
            if (folder + "/").startswith(path + "/"):
                return True
            parent, _, name = path.rpartition("/")
            if parent == folder and name.startswith(("python", "pytest", "harness-", "pyvenv")):
                return True
            if parent == folder and path not in self._before.entries:
                return any(os.path.lexists(f"{system}/{name}") for system in ("/bin", "/usr/bin"))
            prefix = posixpath.join(posixpath.dirname(folder), "")
            if path == prefix + "pyvenv.cfg":
                return True
            if path.startswith(prefix + "lib") and "/python" in path:
                _, installed, rest = path.partition("/site-packages/")
                if not installed or re.split(r"[/.]", rest)[0] in _RUNNER_MODULES:
                    return True
        return False

    def own_files(self) -> list[str]:
        """The files that may run as part of the check. Under split trust, no other does."""
        conftests = [path for path in self._hook_files if f"/{path}".endswith("/conftest.py")]
        prefixes = {
            *self._test_folder_prefixes,
            *(posixpath.join(f, "") for f in self.test_folders),
        }
        prefixes |= {posixpath.join(f, "__init__.py") for f in self._test_parents}
        prefixes |= {posixpath.join(f, "__init__.py") for f in self.check_folders}
        prefixes.update(self._globs.prefixes())
        near = {path for prefix in prefixes for path in self._inventory.sources(prefix)}
        own = (path for path in near if self._is_test(path) or self.protects(path))
        return sorted({*self._task.check_files, *self._named_files, *conftests, *own})
