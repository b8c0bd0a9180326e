"""A folder that lasts for one block."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.trees.remove import remove_tree


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Like tempfile's own, but a fork of this process that exits does not remove it."""
    folder, maker = Path(tempfile.mkdtemp(prefix="harness-", dir=parent)), os.getpid()
    try:
        yield folder
    finally:
        if os.getpid() == maker:
            remove_tree(folder)
