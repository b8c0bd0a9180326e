"""Changing keys of task.toml for one command, as `--set KEY=VALUE` does. The file stays as it is.

A key is written as in TOML: `limits.wall_s`, or `environment.env.DEBUG`. For checks,
`check.timeout_s` changes every check, and `check.NAME.timeout_s` changes one.
"""

import copy
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from harness import userfiles
from harness.errors import Refusal

Overrides = Mapping[str, object] | Iterable[str]
"""Values by key, where None removes the key; or `KEY=VALUE` strings, as on the command line."""
Document = dict[str, Any]
Location = tuple[str | int, ...]
FindFaults = Callable[[Document], Mapping[Location, str]]
"""Gives a message for each place at which a document is not a valid task.toml."""

_MAX_KEY = 500


def apply(document: Document, overrides: Overrides, find_faults: FindFaults) -> dict[str, object]:
    """Change `document`, and return the value that each key was given."""
    settings = [overrides] if isinstance(overrides, str) else overrides
    choices: list[tuple[str, list[object]]]
    if isinstance(settings, Mapping):
        choices = [(key, [value]) for key, value in settings.items()]
    else:
        choices = [_readings(setting) for setting in settings]
    applied: dict[str, object] = {}
    for key, values in choices:
        locations = _locate(document, key)
        faults = []
        for value in values:
            _put(document, locations, value)
            found = [text for at, text in find_faults(document).items() if _concerns(at, locations)]
            if not found:
                applied.pop(key, None)
                applied[key] = value
                break
            faults += found
        else:
            # The first reading is the likeliest, so its fault is the one to show.
            raise Refusal(f"--set {key}: {faults[0].partition(': ')[2]}.")
    return applied


def _readings(setting: str) -> tuple[str, list[object]]:
    """The key, and what its text could mean. The first meaning that suits the key is taken."""
    key, equals, text = setting.partition("=")
    if not equals:
        raise Refusal(f"--set {setting}: has no value. Write it like limits.wall_s=3600.")
    if not text:
        return key.strip(), ["", None]
    with suppress(ValueError):
        if len(parsed := userfiles.parse_toml(f"value = {text}")) == 1:
            value = parsed["value"]
            if isinstance(value, list | dict):
                return key.strip(), [value]
            return key.strip(), [value, [value]] if isinstance(value, str) else [value, text]
    return key.strip(), [text, [text]]


def _locate(document: Document, key: str) -> list[Location]:
    """Each place in the document that `key` names."""
    names = _split(key)
    checks = document.get("check")
    if names[0] != "check" or len(names) == 1 or not isinstance(checks, list):
        return [tuple(names)]
    if len(names) == 2:
        return [("check", index, names[1]) for index in range(len(checks))]
    known = [str(check.get("name")) if isinstance(check, dict) else "" for check in checks]
    name = ".".join(names[1:-1])
    if name not in known:
        nearest = f"Did you mean {userfiles.nearest(name, known)!r}?" if known else "Add one."
        raise Refusal(f"--set {key}: the task has no check named {name!r}. {nearest}")
    return [("check", known.index(name), names[-1])]


def _split(key: str) -> list[str]:
    names = key.split(".")
    if '"' in key or "'" in key:
        names = []
        with suppress(ValueError):
            table = userfiles.parse_toml(f"{key[:_MAX_KEY]} = 0")
            while isinstance(table, dict):
                ((name, table),) = table.items()
                names.append(name)
    if not names or not all(names) or len(key) > _MAX_KEY:
        raise Refusal(f"--set {key[:_MAX_KEY]!r}: is not a key. Write it like limits.wall_s=3600.")
    return names


def _put(document: Document, locations: list[Location], value: object) -> None:
    for location in locations:
        table: Any = document
        for name in location[:-1]:
            table = table[name] if isinstance(name, int) else table.setdefault(name, {})
            if not isinstance(table, dict) and not (name == "check" and isinstance(table, list)):
                key = ".".join(name for name in location if isinstance(name, str))
                raise Refusal(f"--set {key}: {name} is not a table. Set {name} itself.")
        if value is None:
            table.pop(location[-1], None)
        else:
            table[location[-1]] = copy.deepcopy(value)


def _concerns(fault: Location, locations: list[Location]) -> bool:
    """Whether a fault is in a changed key. One between a check's keys may yet be mended."""
    if fault[:1] == ("check",) and len(fault) == 2:
        return False
    return any(fault[: len(at)] == at[: len(fault)] for at in locations if fault)
