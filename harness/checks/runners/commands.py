"""What a command line runs, as far as its words and the scripts that it calls tell."""

import json
import posixpath
import re
import shlex
from collections.abc import Callable, Iterator
from itertools import pairwise

from harness.checks.runners.description import built_in, built_in_names

Read = Callable[[str], bytes | None]
"""Gives a file of the workspace by its relative path, or None if there is none."""

_MAX_COMMANDS = 500
_MANAGERS = {"npm", "pnpm", "yarn"}
_SHELLS = {"sh", "bash", "dash"}
# Each of these runs the command that follows it.
_PREFIXES = {
    *("env", "exec", "time", "nice", "timeout", "xvfb-run", "cross-env", "npx", "pnpx", "c8"),
    *("nyc", "corepack", "harness-subject", "if", "then", "else", "do", "!", "{"),
}
_TWO_WORD_PREFIXES = {"uv run", "poetry run", "pipenv run", "pdm run"}
_OPTIONS_WITH_FOLDERS = {"-C", "--prefix", "--dir", "--cwd", "--directory"}
_OPTIONS_WITH_SETTINGS = {"--config", "--require", "--import", "--loader", "--init-script"}


def runner_for(command: str, read: Read) -> str | None:
    """The built-in runner that `command` starts, or None if it starts none, or several."""
    lines = [_as_line(words) for _, words in _commands(command, read)]
    found = {
        name
        for name in built_in_names()
        if any(re.match(pattern, line) for pattern in built_in(name).commands for line in lines)
    }
    # A runner also matches the commands of those that it extends.
    for name in found.copy():
        for base in found.intersection(built_in(name).extends):
            own = set(built_in(name).commands) - set(built_in(base).commands)
            found.discard(base if any(re.match(p, x) for p in own for x in lines) else name)
    return found.pop() if len(found) == 1 else None


def programs(command: str, read: Read) -> set[str]:
    """The names of the programs that `command` starts."""
    return {posixpath.basename(words[0]) for _, words in _commands(command, read)}


def named_scripts(command: str, read: Read) -> Iterator[str]:
    """The files that `command` runs as scripts, or gives to a program as its settings."""
    for folder, words in _commands(command, read):
        program = posixpath.basename(words[0])
        paths = [words[0]] if "/" in words[0] else []
        if program in _SHELLS or program in (".", "source", "node") or program.startswith("python"):
            paths += [word for word in words[1:2] if not word.startswith("-")]
        options = _OPTIONS_WITH_SETTINGS | (
            {"-c", "-r", "-f"} if program in ("node", "jest", "vitest", "make") else set()
        )
        pieces = [piece for word in words for piece in word.split("=", 1)]
        paths += [path for word, path in pairwise(pieces) if word in options]
        yield from (path for name in paths if read(path := _join(folder, name)) is not None)


def _as_line(words: list[str]) -> str:
    return " ".join([posixpath.basename(words[0]), *words[1:]])


def _join(folder: str, name: str) -> str:
    return posixpath.normpath(posixpath.join(folder, name))


def _commands(command: str, read: Read) -> list[tuple[str, list[str]]]:
    """Each simple command with the folder that it runs in, those of called scripts included."""
    found: list[tuple[str, list[str]]] = []
    scripts = [(".", command)]
    for folder, script in scripts:
        for words in _split(script):
            if words[0] == "cd" and len(words) == 2 and "$" not in words[1]:
                folder = _join(folder, words[1])
            found.append((folder, words))
            if len(found) == _MAX_COMMANDS:
                return found
            scripts += [called for called in _called(folder, words, read) if called not in scripts]
    return found


def _split(script: str) -> Iterator[list[str]]:
    """The simple commands of a script, without the variables and prefixes in front of them."""
    for line in script.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|()")
        lexer.whitespace_split = True
        try:
            tokens = [*lexer, ";"]
        except ValueError:
            continue
        words: list[str] = []
        for token in tokens:
            if token and not token.strip(";&|()"):
                yield from [words] if words else []
                words = []
            elif words or not (token in _PREFIXES or re.match(r"\w+=|[-\d]|$", token)):
                words.append(token)
                if " ".join(words) in _TWO_WORD_PREFIXES:
                    words = []


def _called(folder: str, words: list[str], read: Read) -> list[tuple[str, str]]:
    """The scripts that a simple command calls, each with the folder that it runs in."""
    program, rest = posixpath.basename(words[0]), words[1:]
    if program in _MANAGERS or program in ("make", "ninja"):
        for index, word in enumerate(rest[:-1]):
            if word in _OPTIONS_WITH_FOLDERS:
                folder, rest = _join(folder, rest[index + 1]), rest[:index] + rest[index + 2 :]
                break
    names = [word for word in rest if not word.startswith("-")]
    if program in _MANAGERS and names:
        scripts = _package_scripts(read(_join(folder, "package.json")), names, rest)
    elif program in ("make", "ninja"):
        scripts = _recipes(folder, names, read)
    elif program in _SHELLS and names and re.fullmatch(r"-\w*c", rest[0]):
        scripts = names[:1]
    else:
        path = names[0] if program in _SHELLS and names else words[0]
        data = read(_join(folder, path)) or b""
        is_script = program in _SHELLS or ("/" in path and re.match(rb"#!.*\b(ba|da)?sh\b", data))
        scripts = [data.decode(errors="replace")] if is_script else []
    return [(folder, script) for script in scripts]


def _package_scripts(manifest: bytes | None, names: list[str], words: list[str]) -> list[str]:
    try:
        scripts = dict(json.loads(manifest or b"{}")["scripts"])
    except (ValueError, LookupError, TypeError, RecursionError):
        scripts = {}
    name = names[1] if names[0] in ("run", "run-script", "exec") and names[1:] else names[0]
    script = "test" if name in ("t", "tst") else name
    if script not in scripts or names[0] == "exec":
        return [shlex.join(words[words.index(name) :])]
    return [
        str(scripts[key]) for key in (f"pre{script}", script, f"post{script}") if key in scripts
    ]


def _recipes(folder: str, targets: list[str], read: Read) -> list[str]:
    """The recipes of a Makefile's targets and of what they depend on."""
    files = (read(_join(folder, name)) for name in ("GNUmakefile", "makefile", "Makefile"))
    text = (next(filter(None, files), b"")).decode(errors="replace").replace("\r\n", "\n")
    if not text or text.startswith("# CMAKE generated"):
        return ["ctest"] if "test" in targets and read("CMakeLists.txt") else []
    text = text.replace("\\\n", " ")
    variables = {"MAKE": "make", **dict(re.findall(r"(?m)^(\w+) *[:?]?= *(.*)", text))}
    text = re.sub(r"\$[({](\w+)[)}]", lambda found: variables.get(found[1], ""), text)
    rules = re.findall(r"(?m)^([^\s:=#.][^:=#\n]*):(?!=)([^;\n]*);?(.*(?:\n\t.*)*)", text)
    wanted = [word for word in targets if "=" not in word] or [r[0].strip() for r in rules[:1]]
    recipes = []
    for target in wanted:
        for names, needs, recipe in rules:
            if target in names.split():
                wanted += [need for need in needs.split() if need not in wanted]
                recipes.append(re.sub(r"(?m)^[\t @+-]+", "", recipe))
    return recipes
