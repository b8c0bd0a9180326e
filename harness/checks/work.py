"""A tree that is ready to be graded."""

from pathlib import Path
from typing import NamedTuple

from harness.trees.tree import Tree


class Work(NamedTuple):
    """The worker's tree or the reference, at a moment when nothing writes to it."""

    folder: Path
    tree: Tree
    changed: list[str]
    """The paths at which it differs from the starting tree."""
