"""Finding the images that a Dockerfile names. All the rest of it is left to buildah."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

_BLANK_OR_COMMENT = re.compile(r"\s*(#.*)?\s*")
_CONTINUES = re.compile(r"\\[ \t]*\n")
_GAP = r"(?:\s|\\[ \t]*\n)+"
_FROM = re.compile(rf"\s*FROM{_GAP}(?:--\S+{_GAP})*([^\s\\]+)(?:{_GAP}AS{_GAP}(\S+))?", re.I)
_OPTIONS = re.compile(rf"\s*\w+(?:{_GAP}--\S+)*")
_FROM_OPTION = re.compile(r"(?:--|[=,])from=[\"']?([^\s,\\\"']+)")
_HEREDOC = re.compile(r"(?<!\S)\d*<<-?[ \t]*([\"']?)([A-Za-z_][\w.-]*)\1")
_ARGUMENT = re.compile(r"(\w+)=(?:\"([^\"]*)\"|'([^']*)'|(\S*))")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?-([^}]*))?\})")


class _Instruction(NamedTuple):
    keyword: str
    start: int
    text: str
    """The instruction with its continued lines, but not the bodies of its here-documents."""
    has_heredoc: bool


class Dockerfile:
    def __init__(self, text: str) -> None:
        self.text = text
        self._instructions = list(_instructions(text))
        self._bases = list(self._find_bases())

    @property
    def bases(self) -> list[str]:
        """The images that FROM and `--from` name, as opposed to the file's own stages."""
        return list(dict.fromkeys(name for _, _, name in self._bases))

    @property
    def has_heredocs(self) -> bool:
        return any(instruction.has_heredoc for instruction in self._instructions)

    @property
    def last_user(self) -> str | None:
        """What the last stage's own USER says."""
        user = None
        for keyword, _, text, _ in self._instructions:
            if keyword in ("FROM", "USER"):
                user = text.split()[-1] if keyword == "USER" else None
        return user

    def with_bases(self, names: Mapping[str, str]) -> str:
        """The text, with each base replaced by its entry in `names`."""
        text = self.text
        for start, end, name in reversed(self._bases):
            text = text[:start] + names[name] + text[end:]
        return text

    def _find_bases(self) -> Iterator[tuple[int, int, str]]:
        stages, arguments = {"scratch"}, dict[str, str]()
        for keyword, start, text, _ in self._instructions:
            found: list[re.Match[str]] = []
            if keyword == "ARG":
                for name, *values in _ARGUMENT.findall(text):
                    arguments.setdefault(name, _expand("".join(values), arguments))
            elif keyword == "FROM":
                found += filter(None, [_FROM.match(text)])
            elif keyword in ("COPY", "RUN") and (options := _OPTIONS.match(text)):
                found += _FROM_OPTION.finditer(options[0])
            for match in found:
                name = _expand(match[1], arguments)
                if name.lower() not in stages and not name.isdigit():
                    yield start + match.start(1), start + match.end(1), name
                if keyword == "FROM" and match[2]:
                    stages.add(match[2].lower())


def _expand(word: str, arguments: Mapping[str, str]) -> str:
    return _VARIABLE.sub(lambda use: arguments.get(use[1] or use[2]) or use[3] or "", word)


def _instructions(text: str) -> Iterator[_Instruction]:
    lines = re.findall(r".*\n|.+", text)
    number = position = 0
    while number < len(lines):
        first = number
        number += 1
        if not _BLANK_OR_COMMENT.fullmatch(lines[first]):
            while number < len(lines) and _goes_on(lines[number - 1]):
                number += 1
            whole = "".join(lines[first:number])
            keyword, head_end = whole.split()[0].upper(), number
            for _, marker in _HEREDOC.findall(whole) if keyword in ("RUN", "COPY", "ADD") else ():
                ends = (n + 1 for n in range(number, len(lines)) if lines[n].strip() == marker)
                number = next(ends, number)
            yield _Instruction(keyword, position, whole, number > head_end)
        position += sum(map(len, lines[first:number]))


def _goes_on(line: str) -> bool:
    """Whether an instruction goes on after this line of it. Blank lines and comments are passed."""
    return bool(_CONTINUES.search(line) or _BLANK_OR_COMMENT.fullmatch(line))
