"""Likely expectations in shell commands and in files of expected output.

They are found by their look, so only those that make the reference fail may be used.
"""

import re
from collections.abc import Iterator
from random import Random

from harness.checks.control import literals
from harness.checks.control.changes import Change, Source, Splice, Way

_VALUE = r"""(?P<value>"[^"$`\n]*"|'[^'\n]*'|[\w.+-]+)"""
_FAILS = r".*\b(exit|fail\w*|die|return|false)\b"
_ENDS = rf"\s*($|;|\)|&&|\|\|{_FAILS})"
_FORMS = [
    re.compile(form)
    for form in (
        rf"(\[\[?|\btest) .* (==?|-eq) +{_VALUE}( +\]\]?)?{_ENDS}",
        rf"\|\s*grep( +-[qxFEw]+)* +{_VALUE}{_ENDS}",
        rf"^\s*grep( +-[qxFEw]+)+ +{_VALUE} +[\w./-]+{_ENDS}",
        rf"(?i)\b(expected|want)\w*={_VALUE}\s*($|;)",
        rf"^\s*(expect|assert|check)\w* .* {_VALUE}\s*$",
        r"\bassert\b.*===? *(?P<value>[0-9.]+)(?!.*\bor\b)",
        r"\bassert\.\w*[eE]qual\(.*, *(?P<value>[0-9.]+)\)",
    )
]
_GUARD = re.compile(rf"\[\[? .* (!=|-ne) +{_VALUE} +\]\]?\s*(;\s*then|&&|$)")
_ALTERNATIVES = re.compile(r"\|\|\s*(\[|test |grep )| -[oa] |^\s*(if|elif|while|until|!) ")
_DATUM = re.compile(r"(?<![\w\\.])(?!true|false|null)(\d+(\.\d+)?|[A-Za-z]\w*)(?!\w|\"\s*:)")


def in_shell(source: Source, rng: Random) -> Iterator[Change]:
    """Comparisons that decide a script's status, outside any branch."""
    lines, start, depth = source.text.split("\n"), 0, 0
    for number, line in enumerate(lines):
        found = None
        if not depth and not line.lstrip().startswith("#"):
            if not _ALTERNATIVES.search(line):
                found = next(filter(None, (form.search(line) for form in _FORMS)), None)
            block = " ".join(lines[number : number + 4])
            if not found and re.match(_FAILS, block) and line.count("!=") + line.count("-ne") == 1:
                found = _GUARD.search(line)
        if found:
            first, last = found.span("value")
            yield _change(source, start + first, start + last, rng)
        depth += len(re.findall(r"(?:^|[;{])\s*(?:if|case) ", line))
        depth = max(depth - len(re.findall(r"(?:^|;)\s*(?:fi|esac)\b", line)), 0)
        start += len(line) + 1


def in_expected_output(source: Source, rng: Random) -> Iterator[Change]:
    """One word or number of a file that the tested code's output is compared with."""
    if "\0" not in source.text and (spans := [m.span() for m in _DATUM.finditer(source.text)]):
        start, end = rng.choice(spans)
        yield _change(source, start, end, rng)


def _change(source: Source, start: int, end: int, rng: Random) -> Change:
    if source.text[start] in "\"'":
        start, end = start + 1, end - 1
    old = source.text[start:end]
    redraw = literals.wrong_number if re.fullmatch(r"[0-9.]+", old) else literals.wrong_text
    return Change(source, "", Way.LITERAL, (Splice(start, end, redraw(old, rng)),))
