"""Exceptions that cross. Their classes are rebuilt, on bases from a fixed table."""

from __future__ import annotations

import builtins
import contextlib
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness_helpers.bridge.peer import Peer

# These end loops and sessions without a sound, so the subject may not raise the real ones.
_SILENT = ("StopIteration", "GeneratorExit", "KeyboardInterrupt", "BaseExceptionGroup")
_BUILT_IN = {
    kind.__name__: kind
    for kind in vars(builtins).values()
    if isinstance(kind, type) and issubclass(kind, BaseException) and kind.__module__ == "builtins"
}
# Used only if this side has itself imported the module, as it must have to catch one.
_STANDARD = {
    "json.decoder": ("JSONDecodeError",),
    "decimal": ("DecimalException", "InvalidOperation", "DivisionByZero", "Overflow", "Inexact"),
    "dataclasses": ("FrozenInstanceError",),
    "statistics": ("StatisticsError",),
    "subprocess": ("SubprocessError", "CalledProcessError", "TimeoutExpired"),
    "queue": ("Empty", "Full"),
    "io": ("UnsupportedOperation",),
    "re": ("error",),
    "struct": ("error",),
    "binascii": ("Error",),
    "csv": ("Error",),
    "argparse": ("ArgumentTypeError",),
    "graphlib": ("CycleError",),
}
_SLOTS = ("filename", "filename2", "name", "code")


def table_name(kind: type) -> str | None:
    if _BUILT_IN.get(kind.__name__) is kind:
        return kind.__name__
    for module, names in _STANDARD.items():
        for name in names:
            if getattr(sys.modules.get(module), name, None) is kind:
                return f"{module}.{name}"
    return None


def from_table(name: str, trusting: bool) -> type | None:
    """None for a name that this side has no class for, or will not give the real one."""
    module, _, short = name.rpartition(".")
    if short in _STANDARD.get(module, ()):
        return getattr(sys.modules.get(module), short, None)
    return _BUILT_IN.get(name) if trusting or name not in _SILENT else None


def _text(error: BaseException) -> str:
    told = vars(error).get("_text")
    return BaseException.__str__(error) if told is None else str(told)


def mirror(peer: Peer, name: str, bases: tuple[type, ...]) -> type:
    def initialise(self: BaseException, *args: object, **named: object) -> None:
        self.args = args
        if isinstance(self, SystemExit):
            self.code = args[0] if args else None  # type: ignore[assignment]
        peer.construct_error(self, args, named)

    space = {"__module__": "subject", "__str__": _text, "__init__": initialise}
    space["__getattr__"] = lambda self, name: peer.error_attribute(self, name)
    return type(name, bases or (Exception,), space)


def parts(error: BaseException) -> tuple[str, dict[str, Any]]:
    """An exception's text and its public attributes."""
    try:
        text = str(error)
    except Exception:
        text = ""
    found = {name: value for name, value in vars(error).items() if not name.startswith("_")}
    for name in ("errno", "strerror", *_SLOTS):
        if isinstance(error, (OSError, ImportError, SystemExit)) and name not in found:
            value = getattr(error, name, None)
            if value is not None:
                found[name] = value
    return text, found


def rebuild(kind: Any, args: list[Any], text: str, attributes: dict[str, Any]) -> BaseException:
    """An instance for which no constructor ran but a built-in one."""
    base = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    if not issubclass(base, BaseException):
        raise TypeError("not an exception")
    error: BaseException = base.__new__(kind, *args)
    with contextlib.suppress(TypeError):
        base.__init__(error, *args)
    error.args = tuple(args)
    for name, value in attributes.items():
        is_slot = name in ("errno", "strerror", *_SLOTS) and hasattr(base, name)
        if is_slot:
            setattr(error, name, value)
        elif not name.startswith("_") and not hasattr(kind, name):
            vars(error)[name] = value
    if kind is not base:
        vars(error)["_text"] = text
    return error
