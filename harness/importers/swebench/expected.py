"""A row's FAIL_TO_PASS and PASS_TO_PASS, as a check's `expect`.

The data set took its names from the runners' logs, so each runner's have quirks of their own.
"""

import re

from harness.importers.drafts import Draft
from harness.importers.rows import BadRow, Row

_PYTEST_ID = re.compile(r"[^\s:\[\]]+::.+")
_UNITTEST_NAME = re.compile(r"(\w+) \(([\w.]+?)\.(\w+?)(?:\.\1)?\)")


def for_pytest(row: Row, draft: Draft) -> list[str]:
    must, kept = row.texts("FAIL_TO_PASS"), row.texts("PASS_TO_PASS", required=False)
    if not all(map(_PYTEST_ID.fullmatch, must)):
        raise BadRow(
            "its tests are run by something other than pytest. Rows of Django and SymPy need "
            "their official images, so import them without --repo and --python"
        )
    if dropped := sum(not _PYTEST_ID.fullmatch(test) for test in kept):
        draft.notes.append(f"PASS_TO_PASS entries that name no test, so left out: {dropped}")
    return list(dict.fromkeys([*must, *filter(_PYTEST_ID.fullmatch, kept)]))


def for_django(row: Row) -> list[str]:
    """`test_a (package.module.Class)` becomes an id. A docstring stays, as its test's alias."""
    found = ((name, _UNITTEST_NAME.fullmatch(name)) for name in _names(row))
    return [match.expand(r"\2::\3::\1") if match else name for name, match in found]


def for_sympy(row: Row, command: str) -> list[str]:
    """A bare name becomes an id if the command runs only one file, and else stays an alias."""
    files = [word for word in command.split() if word.endswith(".py")]
    return [f"{files[0]}::{name}" if len(files) == 1 else name for name in _names(row)]


def _names(row: Row) -> list[str]:
    must, kept = row.texts("FAIL_TO_PASS"), row.texts("PASS_TO_PASS", required=False)
    return list(dict.fromkeys([*must, *kept]))
