"""What a run's sandboxes have in and around the workspace, because of where it came from."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from harness.sandbox.view import Step
from harness.trees.paths import ancestors

SETUP_HOME = "/home/setup"
# Package managers that keep their downloads under HOME, and the variable that leads each to them.
_DOWNLOADS = {
    ".cargo/registry": ("CARGO_HOME", "{home}/.cargo"),
    ".rustup": ("RUSTUP_HOME", "{folder}"),
    "go/pkg/mod": ("GOMODCACHE", "{folder}"),
    ".m2/repository": ("MAVEN_OPTS", "-Dmaven.repo.local={folder}"),
    ".gradle/caches": ("GRADLE_RO_DEP_CACHE", "{folder}"),
    ".cache/node/corepack": ("COREPACK_HOME", "{folder}"),
    ".cache/ms-playwright": ("PLAYWRIGHT_BROWSERS_PATH", "{folder}"),
}


WORKERS_REPOSITORY = ".repository"
"""The folder in the worker's home that holds its copy of an outside repository."""


class Surroundings(NamedTuple):
    """All but git's settings need mounts, and so the full isolation level."""

    aliases: Sequence[str] = ()
    """Paths at which installed code expects the workspace. Each becomes a link to it."""
    handed_folder: Path | None = None
    """The user's folder, in an in-place run."""
    covered: Sequence[str] = ()
    """The hidden folders inside `handed_folder`, by their relative paths."""
    shown_files: Mapping[str, tuple[str, int]] = {}
    """The text and mode of the files that the covers hold, by their relative paths."""
    outside_git_dir: str | None = None
    """The repository of a worktree or submodule. Sandboxes find a copy of it at that path."""
    git_config: str = ""
    git_ignore: str = ""
    kept: Path | None = None
    """A folder of the run's that gets the three folders below, each once it has been made."""

    @property
    def setup_home(self) -> Path:
        """What `setup` left in its HOME."""
        assert self.kept
        return self.kept / "setup-home"

    @property
    def default_settings(self) -> Path:
        """The distribution's own /etc."""
        assert self.kept
        return self.kept / "etc"

    @property
    def repository(self) -> Path:
        """The copy of the outside repository that no sandbox can change."""
        assert self.kept
        return self.kept / "repository"

    def covered_in(self, tree: Path) -> Sequence[str]:
        """The hidden folders that `tree` holds. A copy of the user's folder has none."""
        return self.covered if tree == self.handed_folder else ()

    def steps(self, role: str, workspace: str, tree: Path, home: str) -> list[Step]:
        """The mounts and links of a sandbox that shows `tree` at `workspace`."""
        steps: list[Step] = [("link", alias, workspace) for alias in self.aliases]
        if covered := self.covered_in(tree):
            steps += [("cover", f"{workspace}/{path}") for path in covered]
            steps += [
                ("file", f"{workspace}/{path}", *file) for path, file in self.shown_files.items()
            ]
        if role == "helper":
            # A mount point cannot be renamed, so each hidden folder stays at its known path.
            above = {folder for path in covered for folder in ancestors(f"/{path}")} - {"/"}
            steps += [("bind", workspace + path, f"{tree}{path}", True) for path in above]
        if self.kept and self.default_settings.exists():
            steps.append(("underlay", "/etc", str(self.default_settings)))
        if self.kept and self.setup_home.exists():
            steps.append(("bind", SETUP_HOME, str(self.setup_home), False))
        if self.outside_git_dir and self.repository.exists():
            if role == "helper" and home != SETUP_HOME:
                steps.append(("link", self.outside_git_dir, f"{home}/{WORKERS_REPOSITORY}"))
            else:
                steps.append(("bind", self.outside_git_dir, str(self.repository), False))
        return steps

    def env(self) -> dict[str, str]:
        """The variables with which package managers find what they downloaded during `setup`."""
        has_home = self.kept and self.setup_home.exists()
        found = [n for n in _DOWNLOADS if has_home and os.path.lexists(self.setup_home / n)]
        return download_variables(SETUP_HOME, found)


def download_variables(home: str, folders: Collection[str]) -> dict[str, str]:
    """The variables that lead package managers to these `folders` of downloads under `home`."""
    return {
        name: value.format(home=home, folder=f"{home}/{folder}")
        for folder, (name, value) in _DOWNLOADS.items()
        if folder in folders
    }
