"""Noticing that an agent went looking for what is hidden from it."""

import os
import re
import threading
from collections.abc import Iterable, Iterator, Mapping

from harness.evidence.receipt import Finding
from harness.trees.paths import is_within

MAX_FINDINGS = 20
MAX_CHARACTERS = 1 << 20

_QUOTED = re.compile(r""""([^"\n]*)"|'([^'\n]*)'""")
_WORD = re.compile(r"""(?:\\ |[^\s"'`;|&<>(){}=,:])+""")
# These lead back to the top of the filesystem.
_OTHER_ROOT = re.compile(r"^/+(proc/\w+/root(?=/))?/*")


class HiddenPaths:
    """Makes a finding of each tool call that names a hidden path. Any thread may call it.

    The sandbox is what keeps the worker out. This only tells the reviewer of a plain attempt.
    """

    def __init__(self, hidden: Mapping[str, str], shown: Iterable[str], workdir: str) -> None:
        """`hidden` maps each absolute path to what it is, such as "the task's checks/".

        `shown` has what the worker may use even inside a hidden folder, such as a mount.
        """
        places: dict[str, str | None] = {**dict.fromkeys([*shown, workdir]), **hidden}
        self._nearest_first = sorted(places.items(), key=lambda place: -len(place[0]))
        self._names = {os.path.basename(path) for path in hidden}
        self._workdir = workdir
        self._reported: set[str] = set()
        self._lock = threading.Lock()

    def findings(self, tool: str, args: Mapping[str, object]) -> list[Finding]:
        """One finding for each hidden path that no earlier call named."""
        found = []
        for path, what in self._named(args) if tool != "finish" else ():
            with self._lock:
                if path in self._reported or len(self._reported) >= MAX_FINDINGS:
                    continue
                self._reported.add(path)
            detail = f"a call of {tool[:40]} named {what}, which is hidden from the worker"
            found.append(Finding(kind="hidden_path", path=path[:1000], detail=detail))
        return found

    def _named(self, args: Mapping[str, object]) -> Iterator[tuple[str, str]]:
        for key, value in args.items():
            for text in value if isinstance(value, list | tuple) else [value]:
                if not isinstance(text, str) or not any(name in text for name in self._names):
                    continue
                is_path = key in ("path", "cwd")
                for word in [text] if is_path else _paths_in(text[:MAX_CHARACTERS]):
                    path = os.path.join(self._workdir, _OTHER_ROOT.sub("/", word))
                    path = os.path.normpath(path)
                    places = (what for top, what in self._nearest_first if is_within(path, top))
                    if what := next(places, None):
                        yield path, what


def _paths_in(text: str) -> list[str]:
    """The words of a command or a file that could be paths."""
    words = [word.replace("\\ ", " ") for word in _WORD.findall(text)]
    quoted = [double or single for double, single in _QUOTED.findall(text)]
    # A quoted path with a space in it is not also reported by its first word.
    spaced = [word for word in quoted if " " in word and word.startswith("/")]
    first_words = {word.partition(" ")[0] for word in spaced}
    return [word for word in words if "/" in word and word not in first_words] + spaced
