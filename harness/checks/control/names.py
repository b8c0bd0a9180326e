"""Which of a report's tests a change belongs to. Each runner spells ids in its own way."""

import re
from collections.abc import Callable, Collection, Iterable

from harness.checks.control.changes import Change

_Parts = tuple[str, ...]


def function_of(test: str) -> str:
    """A Python test's id without its parameters."""
    return test.partition("[")[0]


def _parts(test: str) -> _Parts:
    """`a/b.py::C::test[1]` and `a.b::C::test` both give a, b, C, test."""
    return tuple(re.split(r"::|[./]", re.sub(r"\.py(?=::|$)", "", function_of(test))))


def _parts_of(change: Change) -> _Parts:
    return _parts(f"{change.source.path}::{change.test}")


def is_selected(selectors: Iterable[str]) -> Callable[[Change], bool]:
    """Whether a Python change's test is, or is under, one of these ids. With none, any is."""
    selectors = list(selectors)
    # A test that is named by its docstring could be any of them.
    has_docstring = any(" " in function_of(name) and "::" not in name for name in selectors)
    wanted = set() if has_docstring else set(map(_parts, selectors))

    def selects(change: Change) -> bool:
        parts = _parts_of(change)
        spans = (parts[start:end] for end in range(len(parts) + 1) for start in range(end))
        return not wanted or not wanted.isdisjoint(spans)

    return selects


def python_tests(changes: Iterable[Change], tests: Iterable[str]) -> dict[str, Change]:
    """The change in each of `tests` that has one. An id may lack the top folders of its path."""
    by_ending: dict[_Parts, Change] = {}
    for change in changes:
        parts = _parts_of(change)
        by_ending.update({parts[start:]: change for start in range(len(parts) - 1)})
    return {test: by_ending[parts] for test in tests if (parts := _parts(test)) in by_ending}


def likely_tests(changes: Iterable[Change], tests: Collection[str]) -> set[str]:
    """Those of `tests` that are named like a changed one, or all if the runner's names differ."""

    def letters(name: str) -> str:
        return re.sub(r"[\W_]", "", name).lower()

    names = {letters(change.test) for change in changes} - {""}
    ids = {test: letters(test) for test in tests}
    return {test for test in tests if any(name in ids[test] for name in names)} or set(tests)
