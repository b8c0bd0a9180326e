"""What an honest build or test run leaves behind. It is set aside, but is not worth a finding."""

import re
from collections.abc import Mapping

from harness.checks.hidden_files import CACHE
from harness.checks.protected import OUTPUT, TEST, parents
from harness.checks.work import Work
from harness.evidence.ignore import ignored_paths
from harness.trees.tree import Tree

_CACHES = re.compile(r"(^|/)(__pycache__|node_modules/\.(vite[\w-]*|cache|tmp))/")
# The flags of bytecode that Python runs without a look at its source, from PEP 552.
_UNCHECKED = b"\1\0\0\0"


def leftovers(before: Tree, work: Work, reasons: Mapping[str, str]) -> set[str]:
    """Those of the set-aside paths in `reasons` that hold nothing but ignored outputs and caches.

    Being ignored is not enough: an edit to the test runner in `node_modules` is ignored too.
    """
    changes: dict[str, list[str]] = {}
    for path in work.changed if reasons else ():
        for top in filter(reasons.__contains__, (path, *parents(path))):
            changes.setdefault(top, []).append(path)
    ignored = ignored_paths(before, work.tree, {p for paths in changes.values() for p in paths})

    def is_leftover(path: str, why: str) -> bool:
        if path not in ignored or _is_unchecked_bytecode(work.tree, path):
            return False
        # A build copies or compiles the tests into a folder of its own.
        is_built_test = why == TEST and ignored[path].endswith("/") and path not in before.entries
        return why in (OUTPUT, CACHE) or is_built_test or bool(_CACHES.search(path))

    return {
        top for top, paths in changes.items() if all(is_leftover(p, reasons[top]) for p in paths)
    }


def _is_unchecked_bytecode(tree: Tree, path: str) -> bool:
    entry = tree.entries.get(path)
    if not (entry and entry.is_file and path.endswith(".pyc")):
        return False
    return next(tree.chunks(path), b"")[4:8] == _UNCHECKED
