"""Turning public benchmarks, and a repository's history, into suites."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from harness import userfiles
from harness.errors import Refusal
from harness.importers import functions
from harness.importers.drafts import Imported, row_entries, write_tasks

FORMATS = ("git", "harbor", "humaneval", "mbpp", "exercism", "swebench")


def import_tasks(
    format: str,
    source: Path,
    dest: Path,
    *,
    only: Sequence[str] = (),
    repo: Path | None = None,
    python: Path | None = None,
    commits: str | None = None,
    test: str | None = None,
    settings: Sequence[str] = (),
    network: str | None = None,
    bases: Sequence[str] = (),
) -> Iterator[Imported]:
    """Write a task under `dest` for each entry of `source`, and say how each one went."""
    if format not in FORMATS:
        raise Refusal(
            f"{format!r} is not a format. Did you mean {userfiles.nearest(format, FORMATS)!r}? "
            f"The formats are {', '.join(FORMATS)}."
        )
    if format != "swebench" and (repo or python):
        raise Refusal("--repo and --python belong to the swebench format. Leave them out.")
    if format != "git" and (commits or test):
        raise Refusal("--commits and --test belong to the git format. Leave them out.")
    if format != "harbor" and network:
        raise Refusal("--network belongs to the harbor format. Leave it out.")
    if format not in ("harbor", "swebench") and bases:
        raise Refusal("--base belongs to the harbor and swebench formats. Leave it out.")
    if format not in ("git", "harbor") and settings:
        raise Refusal("--set belongs to the git and harbor formats. Leave it out.")
    if format == "git" and not commits:
        raise Refusal("git needs --commits: one commit, or a range such as HEAD~50..HEAD.")
    with ExitStack() as stack:
        if commits:
            from harness.importers import git

            entries = git.entries(source, dest, commits, test, settings)
        elif format == "harbor":
            from harness.importers import harbor

            entries = harbor.entries(source, harbor.Options.parse(network, bases, settings))
        elif format == "humaneval":
            entries = row_entries(source, functions.humaneval_name, functions.humaneval)
        elif format == "mbpp":
            entries = row_entries(source, functions.mbpp_name, functions.mbpp)
        elif format == "exercism":
            from harness.importers import exercism

            entries = exercism.entries(source, stack)
        else:
            from harness.importers import swebench

            entries = swebench.entries(source, repo, python, bases)
        yield from write_tasks(entries, dest, only)
