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
# An interpreter's options.
_TAKES_A_VALUE = re.compile(r"-[a-z]*o|-[rWX]|--(require|import|loader)")
_TAKES_NO_SCRIPT = re.compile(r"-[a-zA-Z]*[cmn]|--(check|eval|print|run)")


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
        paths += _interpreted(program, words[1:])
        options = _OPTIONS_WITH_SETTINGS | (
            {"-c", "-r", "-f"} if program in ("node", "jest", "vitest", "make") else set()
        )
        pieces = [piece for word in words for piece in word.split("=", 1)]
        paths += [path for word, path in pairwise(pieces) if word in options]
        yield from (path for name in paths if read(path := _join(folder, name)) is not None)


def made_paths(command: str, read: Read) -> Iterator[str]:
    """The folders that `command` creates or builds in, and the targets that its `make` builds."""
    for folder, (first, *rest) in _commands(command, read):
        program = posixpath.basename(first)
        # With -p, the folder may well be there already.
        if program == "mkdir" and not any(word.startswith("-") for word in rest):
            yield from (_join(folder, word) for word in rest)
        elif program == "cmake":
            names = re.findall(r"(?:^| )-B ?(\S+)", " ".join(rest))
            yield from (_join(folder, name) for name in names)
        elif program == "make":
            top, rest = _in_folder(folder, rest)
            text = _makefile(top, read)
            phony = " ".join(re.findall(r"(?m)^\.PHONY *:(.*)", text)).split()
            built = (target for target, recipe in _rules(text, _operands(rest)) if recipe.strip())
            yield from (_join(top, target) for target in built if target not in phony)


def _interpreted(program: str, arguments: list[str]) -> list[str]:
    """The files that an interpreter runs with these arguments, or none for any other program."""
    if program in (".", "source"):
        return arguments[:1]
    if program not in (*_SHELLS, "node") and not program.startswith("python"):
        return []
    for index, (previous, word) in enumerate(pairwise(["", *arguments])):
        rest = _operands(arguments[index + 1 :])
        if word == "--test":
            return rest
        if (previous, word) == ("-m", "unittest"):
            # A test's name begins with its module's.
            names = (name.split(".") for name in rest)
            modules = ("/".join(name[: end + 1]) for name in names for end in range(len(name)))
            return [*rest, *(f"{module}.py" for module in modules)]
        if _TAKES_NO_SCRIPT.fullmatch(previous) or (program == "node" and previous in ("-e", "-p")):
            break
        if not word.startswith("-") and not _TAKES_A_VALUE.fullmatch(previous):
            return [word]
    return []


def _operands(words: list[str]) -> list[str]:
    return [word for word in words if not word.startswith("-")]


def _in_folder(folder: str, arguments: list[str]) -> tuple[str, list[str]]:
    """The folder that an option such as `-C` leads to, and the arguments without that option."""
    for index, word in enumerate(arguments[:-1]):
        if word in _OPTIONS_WITH_FOLDERS:
            return _join(folder, arguments[index + 1]), arguments[:index] + arguments[index + 2 :]
    return folder, arguments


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
    first, *rest = words
    program = posixpath.basename(first)
    if program in _MANAGERS or program in ("make", "ninja"):
        folder, rest = _in_folder(folder, rest)
    names = _operands(rest)
    if program in _MANAGERS and names:
        scripts = _package_scripts(read(_join(folder, "package.json")), names, rest)
    elif program in ("make", "ninja"):
        scripts = _recipes(folder, names, read)
    elif program in _SHELLS and names and re.fullmatch(r"-\w*c", rest[0]):
        scripts = names[:1]
    else:
        path = [*_interpreted(program, rest), first][0] if program in _SHELLS else first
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
    if text := _makefile(folder, read):
        return [recipe for _, recipe in _rules(text, targets)]
    return ["ctest"] if "test" in targets and read("CMakeLists.txt") else []


def _makefile(folder: str, read: Read) -> str:
    """The text of the folder's Makefile, or "" if it has none or CMake wrote it."""
    files = (read(_join(folder, name)) for name in ("GNUmakefile", "makefile", "Makefile"))
    text = (next(filter(None, files), b"")).decode(errors="replace").replace("\r\n", "\n")
    return "" if text.startswith("# CMAKE generated") else text.replace("\\\n", " ")


def _rules(text: str, targets: list[str]) -> Iterator[tuple[str, str]]:
    """Each of `targets`, and each target that those depend on, with its recipe."""
    variables = {"MAKE": "make", **dict(re.findall(r"(?m)^(\w+) *[:?]?= *(.*)", text))}
    text = re.sub(r"\$[({](\w+)[)}]", lambda found: variables.get(found[1], ""), text)
    rules = re.findall(r"(?m)^([^\s:=#.][^:=#\n]*):(?!=)([^;\n]*);?(.*(?:\n\t.*)*)", text)
    wanted = [word for word in targets if "=" not in word] or [r[0].strip() for r in rules[:1]]
    for target in wanted:
        for names, needs, recipe in rules:
            if target in names.split():
                wanted += [need for need in needs.split() if need not in wanted]
                yield target, re.sub(r"(?m)^[\t @+-]+", "", recipe)
