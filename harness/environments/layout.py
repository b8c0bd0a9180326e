"""Fitting a sandbox around a workspace: what more it must show, and at which paths."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from harness.environments import editables, pythons
from harness.errors import Refusal
from harness.sandbox.levels import FLAGS, Level
from harness.sandbox.surroundings import Surroundings
from harness.sandbox.view import View
from harness.task import Environment
from harness.trees.paths import is_within
from harness.workspace.git import Repository
from harness.workspace.gitsettings import read_settings
from harness.workspace.inside import HiddenFolders
from harness.workspace.worktrees import outside_git_dir


def python_mounts(environment: Environment, source: Path) -> list[str]:
    """The parts of the host that the task's Pythons need, beyond the workspace `source`."""
    prefixes = pythons.virtual_environments(source, environment.path, environment.mounts)
    needed = pythons.needed_by(prefixes, environment.path)
    return [path for path in needed if not is_within(path, str(source))]


def surroundings(
    environment: Environment,
    source: Path,
    workdir: str,
    view: View,
    hidden: HiddenFolders,
    *,
    in_place: bool,
    level: Level,
) -> Surroundings:
    """What the sandboxes of a run on `source` need. Raises `Refusal` if they cannot have it."""
    found = Surroundings(aliases=_aliases(environment, source, workdir, view))
    if not in_place:
        return found
    if covered := hidden.inside(source):
        if level != "full":
            raise Refusal(
                f"--workspace {source}: holds {source / covered[0]}, which only the full isolation "
                f"level can hide there. Add --copy, to work on a private copy without it.\n{FLAGS}"
            )
        hidden.refuse_if_given_away(source)
        found = found._replace(covered=covered, shown_files=hidden.tracked_files(source))
    if os.path.lexists(source / ".git"):
        settings = read_settings(Repository.as_its_owner(source / ".git"))
        ignore_rules = os.fsdecode(settings.ignore_rules)
        found = found._replace(git_config=settings.as_config(), git_ignore=ignore_rules)
    git_dir = outside_git_dir(source) if level == "full" else None
    if git_dir and not (view.displaced_by(git_dir) or is_within(workdir, git_dir)):
        found = found._replace(outside_git_dir=None if view.shows(git_dir) else git_dir)
    return found._replace(handed_folder=source)


def _aliases(environment: Environment, source: Path, workdir: str, view: View) -> list[str]:
    """The paths that must lead to `workdir`, so that the project's code is the workspace's."""
    found: list[str] = []
    for path in editables.expected_paths(source, _prefixes(environment, source)):
        taken = [workdir, *filter(None, [environment.workdir]), *found]
        if any(is_within(path, other) or is_within(other, path) for other in taken):
            continue
        if view.shows(path) and os.path.exists(path):
            raise Refusal(
                f"the task's environment imports the project from {path}, which the sandbox shows "
                "unchanged, so the checks would not test the agent's work. Mount only the "
                "environment's own folder."
            )
        if not view.displaced_by(path):
            found.append(path)
    return found


def refuse_editable_installs(environment: Environment, tree: Path, source: Path) -> None:
    """For the reduced level, where no clone can stand at `source`, or at its copy `tree`."""
    for prefix in _prefixes(environment, tree):
        for file, path in editables.imported_paths(prefix):
            if any(is_within(os.path.realpath(path), str(top)) for top in (source, tree)):
                raise Refusal(
                    f"{file} is an editable install of {source}. At the reduced isolation level a "
                    "clone stands at another path, so the checks would not test it. Uninstall it, "
                    f"or get the full level.\n{FLAGS}"
                )


def _prefixes(environment: Environment, source: Path) -> Sequence[Path]:
    """Every folder in which the task's packages may be installed."""
    named = [*environment.mounts, *(os.path.dirname(source / entry) for entry in environment.path)]
    found = pythons.virtual_environments(source, environment.path, environment.mounts)
    return list(dict.fromkeys([*found, *map(Path, [*named, sys.prefix])]))
