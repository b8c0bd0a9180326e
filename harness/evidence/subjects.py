"""What a signed statement says of the task and the trees."""

import json
import os
from collections.abc import Iterator
from stat import S_ISDIR

from harness.evidence.signing import Signer
from harness.task import Task
from harness.task.fields import Table
from harness.trees.tree import Tree

MAX_READ_FILES = 2000
MAX_READ_BYTES = 64 << 20
_BATCH = 256


def task_digest(task: Task, signer: Signer) -> dict[str, str]:
    return {"hmac-sha256": signer.keyed_digest(_task_chunks(task)), "covers": "content"}


def tree_digest(tree: Tree, signer: Signer) -> dict[str, str]:
    """A digest of names, kinds and sizes. It also covers content, if the tree is small."""
    entries = tree.entries
    paths = sorted(p for p, e in entries.items() if not S_ISDIR(e.mode) and p[:5] != ".git/")
    # Reaching a file costs a system call for each folder above it.
    costs = (entries[path].size + 256 * path.count("/") for path in paths)
    small = len(paths) <= MAX_READ_FILES and sum(costs) <= MAX_READ_BYTES

    def described(path: str) -> str:
        entry = entries[path]
        content = tree.digest(path) if small else ""
        return f"{path}\0{entry.mode & 0o170100:o} {entry.size}\0{content}"

    batches = (paths[start : start + _BATCH] for start in range(0, len(paths), _BATCH))
    digest = signer.keyed_digest(os.fsencode("".join(map(described, batch))) for batch in batches)
    return {"hmac-sha256": digest, "covers": "content" if small else "listing"}


def _task_chunks(task: Task) -> Iterator[bytes]:
    # Defaults are left out, so that a release which adds a key leaves each digest as it was.
    tables = [task.limits, task.environment, *task.checks]
    settings = [_set_keys(table) for table in tables]
    settings += [{"solution": task.solution}] if task.solution != "files" else []
    settings += [{"patches": patches}] if (patches := _set_keys(task.patches)) else []
    described = [task.name, task.prompt, settings]
    yield json.dumps(described, sort_keys=True, default=_set_keys).encode()
    for folder, files in (("checks", task.check_files), ("solution", task.solution_files or {})):
        for path, file in sorted(files.items()):
            yield os.fsencode(f"\0{folder}/{path}\0{file.executable:d} {len(file.data)}\0")
            yield file.data


def _set_keys(table: Table) -> dict[str, object]:
    return {key: getattr(table, key) for key in table.model_fields_set}
