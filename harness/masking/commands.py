"""The lines of a check's command that an honest agent may well type by itself."""

import re
from collections.abc import Iterator

from harness.masking.patterns import SHORTEST_CODE, is_common_word, line_patterns
from harness.task import Task

MAX_WORDS = 24

# Such a line only starts programs. One that compares or searches may hold an expected answer.
_ONLY_STARTS = re.compile(rb"[\w./:@=,+&; \t-]+")
_COMPARES = re.compile(rb"(^|[&;])\s*(test|[ef]?grep|rg|expr|awk)\s|\s=+\s")
_WORD = re.compile(rb"[^\s&;:=,]+")
_OPTION = re.compile(rb"--?[A-Za-z-]*\d?")
_TOOL_WORDS = b"""
    . .. ... all build bun bundle cmake ctest deno dotnet exec go gradle gradlew jest mocha mvn
    mvnw nox npx pnpm poetry python3 rake rspec tox unittest uv vitest yarn
"""
_TOOLS = frozenset(_TOOL_WORDS.split())


def command_words(task: Task) -> Iterator[tuple[bytes, frozenset[bytes]]]:
    """Each pattern of such a line, with those of its words that not everybody knows."""
    for check in task.checks:
        for line in (check.command or "").encode().splitlines():
            words = [word.removeprefix(b"./").rstrip(b"/") for word in _WORD.findall(line)]
            if len(words) > MAX_WORDS or not _ONLY_STARTS.fullmatch(line) or _COMPARES.search(line):
                continue
            own = frozenset(word for word in words if not _is_known_to_all(word))
            yield from ((pattern, own) for pattern in line_patterns(line.strip(), SHORTEST_CODE))


def _is_known_to_all(word: bytes) -> bool:
    return len(word) < 2 or word in _TOOLS or is_common_word(word) or bool(_OPTION.fullmatch(word))
