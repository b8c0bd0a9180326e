"""Which runs a bench consists of."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Self

from harness import userfiles
from harness.errors import Refusal
from harness.task import Task
from harness.task.suite import find_tasks

MAX_RUNS = 1_000_000


class Planned(NamedTuple):
    """One run that a bench is to do."""

    task: str
    """The task's name, or its `folder` if another task of the suite has that name too."""
    folder: str
    """The task's folder, relative to the suite."""
    repeat: int


class Shard(NamedTuple):
    number: int = 1
    of: int = 1

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise Refusal(f"--shard {text}: must be I/N with I from 1 to N. Write it like 1/4.")
        return cls(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.number}/{self.of}"


@dataclass(frozen=True)
class Selection:
    """The options that choose among a suite's runs."""

    only: Sequence[str] = ()
    exclude: Sequence[str] = ()
    limit: int | None = None
    repeat: int = 1
    shard: Shard = Shard()  # noqa: RUF009 (a tuple)


@dataclass(frozen=True)
class BenchPlan:
    """A suite, and the runs that were selected from it."""

    suite: Path
    folders: frozenset[str]
    """The folder of every task in the suite, selected or not."""
    tasks: list[str]
    """The selected tasks of all shards."""
    runs: list[Planned]
    """The runs of this shard."""

    def hidden_folders(self) -> list[Path]:
        """Folders that between them hold every task, those reached through a link included."""
        return [
            self.suite,
            *sorted(p for p in self._task_roots if not p.is_relative_to(self.suite)),
        ]

    def require_checks_hidden(self, task: Task) -> None:
        """Refuse a task whose mounts or workspace would show any task's checks or solution."""
        for given in filter(None, (*task.environment.mounts, task.workspace)):
            real = Path(os.path.realpath(given))
            if real in self._tasks_and_parents or any(
                part.name in ("checks", "solution") and part.parent in self._task_roots
                for part in (real, *real.parents)
            ):
                raise Refusal(
                    f"{task.root}: its sandbox would show {real}, and so a task's checks or "
                    "solution. Keep what tasks share in a folder of its own."
                )

    @cached_property
    def _task_roots(self) -> set[Path]:
        return {Path(os.path.realpath(self.suite / folder)) for folder in self.folders}

    @cached_property
    def _tasks_and_parents(self) -> set[Path]:
        """The tasks, and the folders of the suite that they lie in."""
        above = {parent for root in self._task_roots for parent in root.parents}
        return self._task_roots | {folder for folder in above if folder.is_relative_to(self.suite)}


def make_plan(suite: Path, selection: Selection) -> BenchPlan:
    suite = Path(os.path.realpath(suite))
    folders = sorted(
        (os.path.relpath(path, suite) for path in find_tasks(suite)), key=natural_order
    )
    if not folders:
        raise Refusal(f"{suite}: holds no task.toml. Name a suite, or make one with `import`.")
    chosen = _choose(_names(suite, folders), selection)
    if len(chosen) * selection.repeat > MAX_RUNS:
        raise Refusal(f"that is more than the limit of {MAX_RUNS:,} runs. Lower --repeat.")
    runs = [
        Planned(name, folder, repeat)
        for folder, name in chosen.items()
        for repeat in range(1, selection.repeat + 1)
    ]
    number, of = selection.shard
    return BenchPlan(suite, frozenset(folders), list(chosen.values()), runs[number - 1 :: of])


def natural_order(text: str) -> tuple[list[str | int], str]:
    """A sort key under which task-2 comes before task-10, the same on every machine."""
    parts = re.split(r"([0-9]+)", text)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], text


def _names(suite: Path, folders: list[str]) -> dict[str, str]:
    names = {}
    for folder in folders:
        if re.search("[\ud800-\udfff]", folder):
            raise Refusal(f"{suite}: the folder name {folder!a} is not UTF-8. Rename it.")
        try:
            name = userfiles.read_toml(suite / folder / "task.toml").get("name")
        except Refusal:
            name = None  # Its runs will be errors, which say why.
        names[folder] = name if isinstance(name, str) and name else (suite / folder).name
    uses = Counter(names.values())
    return {f: name if uses[name] == 1 and name not in names else f for f, name in names.items()}


def _choose(names: dict[str, str], selection: Selection) -> dict[str, str]:
    def matching(pattern: str) -> set[str]:
        place = str(PurePosixPath(pattern))  # As a shell completes it: ./group/
        return {
            folder
            for folder, name in names.items()
            if pattern == name
            or fnmatchcase(name, pattern)
            or fnmatchcase(folder, place)
            or f"{folder}/".startswith(f"{place}/")
        }

    wanted = set() if selection.only else set(names)
    for pattern in selection.only:
        if not (found := matching(pattern)):
            near = userfiles.nearest(pattern, names.values())
            raise Refusal(f"--task {pattern!r} matches no task. Did you mean {near!r}?")
        wanted |= found
    wanted = wanted.difference(*map(matching, selection.exclude))
    if not wanted:
        raise Refusal("--exclude leaves no task to run. Narrow it.")
    return dict([item for item in names.items() if item[0] in wanted][: selection.limit])
