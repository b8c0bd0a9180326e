"""The format in which a test runner is described, and the descriptions that ship."""
# ruff: noqa: RUF012  # pydantic copies a mutable default.

import re
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationError

from harness import userfiles
from harness.errors import Refusal
from harness.task import Check, HiddenFile
from harness.task.fields import Relative, Table, Text

_FOLDER = Path(__file__).parent
_STEERING_KEYS = (
    *("settings", "includes", "tests", "imports", "fixtures", "outputs", "output_markers"),
    "manifest",
)


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
    return pattern


def _has_one_group(pattern: str) -> str:
    if re.compile(pattern).groups != 1:
        raise ValueError(f"{pattern!r} must have exactly one group. Write the others as (?:...)")
    return pattern


def _is_glob(pattern: str) -> str:
    from pathspec import GitIgnoreSpec

    GitIgnoreSpec.from_lines([pattern])
    return pattern


def _is_hook(name: str) -> str:
    if "/" in name or not (_FOLDER / "hooks" / name).is_file():
        raise ValueError(f"{name!r} is not a hook of the harness. Put your own files in checks/")
    return name


Regex = Annotated[str, AfterValidator(_compiles)]
Capture = Annotated[Regex, AfterValidator(_has_one_group)]
Glob = Annotated[Text, AfterValidator(_is_glob)]
FileName = Annotated[str, Field(pattern=r"^\w[\w.+-]*$")]


class Manifest(Table):
    """A file that honest work may have to change, though parts of it steer the runner."""

    names: list[FileName]
    format: Literal["json", "toml", "text"]
    free: list[Text] = []
    """For json and toml: dotted keys that the worker may set as it likes."""
    growing: list[Text] = []
    """For json and toml: dotted keys of tables and lists to which it may only add."""
    fixed: list[Text] = []
    """For json and toml: dotted keys, just below those of the other two, that it may not set."""
    comment: Text = "#"
    """For text: what begins a comment that runs to the end of its line."""
    additions: list[Regex] = []
    """For text: what it may insert. A group named `new` must match something not yet there."""
    values: list[Regex] = []
    """For text: a word that matches one of these may be replaced by another that does."""
    values_after: Regex = ""
    """For text: what must come just before such a word, with a space between any two words."""
    locked: list[Regex] = []
    """For text: the parts in which nothing may be inserted or replaced."""


class InlineTests(Table):
    """Tests that live in the same files as the code under test."""

    ids: Regex
    suffix: Text
    declaration: Capture
    """The pattern that declares a test. Its one group is the test's name."""
    block: Capture | None = None
    """A stretch of a file that holds only tests. Its one group is its heading."""


class Runner(Table):
    """A test runner. docs/runners.md explains each key."""

    schema_version: Literal[1] = Field(1, alias="schema")
    extends: list[Text] = []
    commands: list[Regex] = []
    before: list[Text] = []
    wrappers: dict[FileName, Text] = {}
    hooks: list[Annotated[str, AfterValidator(_is_hook)]] = []
    junit: list[Relative] = []
    settings: list[Glob] = []
    includes: list[Regex] = []
    tests: list[Glob] = []
    imports: list[Capture] = []
    inline_tests: list[InlineTests] = []
    fixtures: list[Glob] = []
    outputs: list[Glob] = []
    output_markers: list[FileName] = []
    manifest: list[Manifest] = []

    def files(self) -> dict[str, str]:
        """The text of each hook and wrapper, by its path in a private folder of the check's."""
        files = {f"hooks/{name}": (_FOLDER / "hooks" / name).read_text() for name in self.hooks}
        template = (_FOLDER / "hooks/wrapper.sh").read_text()
        for program, lines in self.wrappers.items():
            files[f"bin/{program}"] = template.replace("# MARK", lines)
        return files


def built_in_names() -> list[str]:
    return sorted(path.stem for path in (_FOLDER / "descriptions").glob("[!_]*.toml"))


@cache
def built_in(name: str) -> Runner:
    """A runner that ships, or with a leading underscore, a part that several of them share."""
    path = _FOLDER / "descriptions" / f"{name}.toml"
    if not name.isidentifier() or not path.is_file():
        known = built_in_names()
        raise Refusal(
            f"there is no runner {name!r}. Did you mean {userfiles.nearest(name, known)!r}? Use "
            f"one of {', '.join(known)}, or the path of a .toml file in checks/."
        )
    return _parse(path.read_bytes(), path.name)


def runner_of(
    check: Check,
    check_files: Mapping[str, HiddenFile],
    paths: Iterable[str],
    started: str | None = None,
) -> Runner:
    """The description for a check with `runner` or `junit`, in a starting tree with `paths`.

    `started` is the built-in runner that a `junit` check's command starts. Raises `Refusal`.
    """
    if check.runner is None:
        return _for_any_runner(paths, started).model_copy(update={"junit": [check.junit]})
    if not check.runner.endswith(".toml"):
        return built_in(check.runner)
    if check.runner not in check_files:
        raise Refusal(f"checks/{check.runner} is missing. Put the runner's description there.")
    return _parse(check_files[check.runner].data, f"checks/{check.runner}")


def project_manifests(runner: Runner) -> set[str]:
    """The files that mark a project of the runner's. Any build may have or write a Makefile."""
    own = (each for each in runner.manifest if each not in built_in("_make").manifest)
    return {name for each in own for name in each.names}


def _for_any_runner(paths: Iterable[str], started: str | None) -> Runner:
    """What would steer `started`, pytest, or any runner whose manifest is among `paths`."""
    names = {path.rpartition("/")[2] for path in paths if "node_modules/" not in path}
    found = (r for r in map(built_in, built_in_names()) if names & project_manifests(r))
    return _extended(
        Runner(schema=1),
        [built_in("pytest"), built_in(started or "pytest"), *found],
        _STEERING_KEYS,
    )


def _parse(data: bytes, source: str) -> Runner:
    try:
        runner = Runner.model_validate(userfiles.parse_toml(userfiles.decode(data, source)))
    except ValidationError as error:
        raise Refusal(" ".join(f"{source}: {_explain(e)}." for e in error.errors())) from None
    except ValueError as error:
        raise Refusal(f"{source}: is not valid TOML: {error}. Correct that place.") from None
    return _extended(runner, [built_in(name) for name in runner.extends], Runner.model_fields)


def _extended(runner: Runner, bases: list[Runner], keys: Iterable[str]) -> Runner:
    merged = dict(runner)
    for base, key in product(reversed(bases), keys):
        value = getattr(base, key)
        if isinstance(value, dict):
            merged[key] = value | merged[key]
        elif isinstance(value, list):
            merged[key] = value + [item for item in merged[key] if item not in value]
    return runner.model_copy(update=merged)


def _explain(detail: Mapping[str, Any]) -> str:
    keys = [part for part in detail["loc"] if isinstance(part, str)]
    message = detail["msg"].removeprefix("Value error, ").replace("Input should", "must")
    if detail["type"] == "extra_forbidden":
        tables: dict[str, type[Table]] = {"manifest": Manifest, "inline_tests": InlineTests}
        known = (tables[keys[0]] if len(keys) > 1 else Runner).model_fields
        message = f"unknown key. Did you mean {userfiles.nearest(keys[-1], known)!r}"
    return f"{'.'.join(keys)}: {message}"
