"""Hidden files and folders, which is where tools keep their caches and settings."""

import re
from functools import cached_property

from harness.task import Check, Task

CACHE = "a tool would read it as its cache"
SETTINGS = "a tool could read it as its cache or settings, and the task does not name it"
# Many tools have "cache" in the name. These others leave their state in a project too.
_CACHES = re.compile(
    r"\.(.*[_.-]cache|cache|hypothesis|benchmarks|testmondata.*|coverage(\..*)?|tox|nox)"
)
_DOT_NAME = re.compile(rb"\.[\w-]+(?:\.[\w-]+)*")


class HiddenFiles:
    """Under shared trust the worker's code may need its own hidden files, so only caches go.

    Under split trust that code runs in the subject, which keeps them all. The check then has only
    those that the task names.
    """

    def __init__(self, task: Task, check: Check) -> None:
        self._task, self._check = task, check

    def reason(self, path: str) -> tuple[str, str] | None:
        """The hidden file or folder that `path` is or lies in, and why it is set aside."""
        if "/." not in f"/{path}":
            return None
        names = path.split("/")
        for depth, name in enumerate(names, 1):
            if _CACHES.fullmatch(name) and name not in self._named_by_paths:
                return "/".join(names[:depth]), CACHE
            # git's own files have a rule of their own.
            is_hidden = name.startswith(".") and name != ".git" and self._check.trust == "split"
            if is_hidden and name not in self._named_by_paths and name not in self._named_in_text:
                return "/".join(names[:depth]), SETTINGS
        return None

    @cached_property
    def _named_by_paths(self) -> set[str]:
        task, check = self._task, self._check
        paths = (*task.solved_files, *task.environment.path, *check.reads, *check.keep)
        return {name for path in paths for name in path.split("/")}

    @cached_property
    def _named_in_text(self) -> set[str]:
        words = [self._task.prompt, self._check.command or "", *(self._check.pytest or ())]
        texts = [" ".join(words).encode(errors="replace")]
        texts += (file.data for file in self._task.check_files.values())
        return {name.decode() for text in texts for name in _DOT_NAME.findall(text)}
