"""Exceptions that cross. A class that the receiver lacks is rebuilt on those that it has."""

from __future__ import annotations

import builtins
import contextlib
import types
from typing import Any

from harness_helpers.bridge import proxies

SILENT = (
    *("StopIteration", "GeneratorExit", "KeyboardInterrupt", "CancelledError"),
    "BaseExceptionGroup",
)
"""These end loops, tasks and sessions quietly, so the subject may not raise the real ones."""
_BUILT_IN = {
    kind.__name__: kind
    for kind in vars(builtins).values()
    if isinstance(kind, type) and issubclass(kind, BaseException) and kind.__module__ == "builtins"
}
_SLOTS = ("errno", "strerror", "filename", "filename2", "name", "code")


def name_of(kind: type) -> str:
    """The name by which the other side looks for its own copy of a class."""
    return f"{kind.__module__}:{kind.__qualname__}"


def built_in(name: str) -> type | None:
    module, _, short = name.partition(":")
    return _BUILT_IN.get(short) if module == "builtins" else None


class ErrorOwner(proxies.Owner):
    """The end of the bridge that a mirrored class of exceptions belongs to."""

    def construct_error(self, error: BaseException, args: object, named: object) -> None:
        """Finish an exception that this side is making, of a class of the other side's."""

    def error_attribute(self, error: BaseException, name: str) -> Any:
        """An attribute that did not come with one of the other side's exceptions."""
        raise AttributeError(f"{type(error).__name__!r} object has no attribute {name!r}")


def _text(error: BaseException) -> str:
    told = vars(error).get("_text")
    return BaseException.__str__(error) if told is None else str(told)


def mirror(owner: ErrorOwner, shape: proxies.Shape, bases: tuple[type, ...]) -> type:
    def initialise(self: BaseException, *args: object, **named: object) -> None:
        self.args = args
        if isinstance(self, SystemExit):
            self.code = args[0] if args else None  # type: ignore[assignment]
        owner.construct_error(self, args, named)

    space = {"__module__": shape.module, "__str__": _text, "__init__": initialise}
    space["__getattr__"] = lambda self, name: owner.error_attribute(self, name)
    bases = tuple(b for b in bases if not any(o is not b and issubclass(o, b) for o in bases))
    return type(shape.name, bases or (Exception,), space)


def text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""


def _is_slot(error: BaseException, name: str) -> bool:
    return name in _SLOTS and type(getattr(type(error), name, None)) is types.MemberDescriptorType


def attributes_of(error: BaseException) -> dict[str, Any]:
    """An exception's public attributes, and its notes."""
    found = {name: value for name, value in vars(error).items() if not name.startswith("_")}
    for name in _SLOTS:
        if _is_slot(error, name) and getattr(error, name, None) is not None:
            found[name] = getattr(error, name)
    if "__notes__" in vars(error):
        found["__notes__"] = tuple(map(str, vars(error)["__notes__"]))
    return found


def rebuild(kind: Any, args: list[Any], text: str, attributes: dict[str, Any]) -> BaseException:
    """An instance for which no constructor ran but a built-in one."""
    base: Any = next(base for base in kind.__mro__ if _BUILT_IN.get(base.__name__) is base)
    error: BaseException = base.__new__(kind, *args)
    with contextlib.suppress(TypeError):
        base.__init__(error, *args)
    error.args = tuple(args)
    annotate(error, attributes)
    vars(error)["_arrived_with"] = attributes_of(error)
    if kind is not base:
        vars(error)["_text"] = text
    return error


def annotate(error: BaseException, attributes: dict[str, Any]) -> None:
    """Set public attributes, but none that would hide a method or a property of the class."""
    for name, value in attributes.items():
        if _is_slot(error, name):
            setattr(error, name, value)
        elif name == "__notes__":
            vars(error)[name] = [note for note in value if type(note) is str]
        elif not name.startswith("_") and not hasattr(type(error), name):
            vars(error)[name] = value


def take_changes(error: BaseException) -> tuple[tuple[str, Any], ...]:
    """The attributes that this side has set on one of the other side's exceptions."""
    old, new = vars(error).get("_arrived_with", {}), attributes_of(error)
    vars(error)["_arrived_with"] = new
    changed = (name for name in new if name not in old or new[name] is not old[name])
    return tuple((name, new[name]) for name in changed)
