"""The values in a workspace's `.env` files, which are secrets."""

import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from harness import userfiles
from harness.errors import Refusal
from harness.masking.patterns import is_secret_name, looks_like_a_code
from harness.trees.gitindex import tracked_paths
from harness.trees.tree import Tree

MAX_FILES = 200
MAX_FILE_BYTES = 1 << 20

_ENV_FILE = re.compile(r"(^|/)(\.env([._-][^/]*)?|\.envrc|[^/]+\.env)$")
_NOT_THE_USERS = re.compile(
    r"(^|/)(\.git|node_modules|site-packages)/"
    r"|[._-](example|sample|template|dist|defaults?|schema)(\.[^/]*)?$|/(example|sample)\.env$"
)
_COMMENTED_OUT = re.compile(r"(?m)^[ \t]*#+[ \t]*(?=(export )?\w+=)")
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s]+)@")
_LONG_WORD = re.compile(r"\w{16,}")
_SETTING = re.compile(
    r"(?i)development|production|staging|testing|verbose|warning|enabled|disabled|default"
    r"|\d{1,8}|(\w+://)?(localhost|127\.0\.0\.1|0\.0\.0\.0)(:\d+)?/?"
)


class EnvValues(NamedTuple):
    credentials: set[str]
    """Values whose name or form says that they are secret. They are masked in all cases."""
    others: set[str]
    """These are masked unless the agent was also given them elsewhere, as a project's name is."""


def is_env_file(path: str) -> bool:
    return ".env" in path and bool(_ENV_FILE.search(path)) and not _NOT_THE_USERS.search("/" + path)


def env_values(*trees: Tree) -> EnvValues:
    values = EnvValues(set(), set())
    for tree in trees:
        _add_values(tree, values)
    return values


def _add_values(tree: Tree, values: EnvValues) -> None:
    paths = sorted(filter(is_env_file, tree.entries), key=lambda path: path.count("/"))
    paths = [path for path in paths if tree.entries[path].is_file][:MAX_FILES]
    tracked = (tracked_paths(tree, "") if paths else None) or ()
    for path in paths:
        for name, value in _assignments(next(tree.chunks(path), b"")[:MAX_FILE_BYTES]):
            if _SETTING.fullmatch(value) and not is_secret_name(name):
                continue
            if is_secret_name(name):
                values.credentials.add(value)
            # Whoever can read the repository has the settings that were committed.
            elif path not in tracked:
                values.others.add(value)
            values.credentials.update(_URL_PASSWORD.findall(value))
            words = _LONG_WORD.findall(value)
            values.credentials.update(word for word in words if looks_like_a_code(word.encode()))


def _assignments(data: bytes) -> Iterator[tuple[str, str]]:
    # `dotenv_values` would drop a value that a later line replaces, and log each bad line.
    from dotenv.parser import parse_stream

    try:
        text = userfiles.decode(data, ".env")
    except Refusal:
        # One stray byte in a comment must not expose the file's keys.
        text = data.decode(errors="replace")
    for binding in parse_stream(io.StringIO(_COMMENTED_OUT.sub("", text))):
        if binding.key and binding.value:
            yield binding.key, binding.value
        elif binding.error:
            for line in binding.original.string.splitlines():
                name, _, value = line.partition("=")
                yield name.strip(), value.strip()
