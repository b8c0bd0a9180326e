"""The check's end of the bridge. Everything that arrives here is the worker's, and untrusted."""

from __future__ import annotations

import operator
import os
import sys
import types
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

from harness_helpers.bridge import proxies, values
from harness_helpers.bridge.channel import CannotCross, Channel, Garbled
from harness_helpers.bridge.client import CONNECT_S, connect
from harness_helpers.bridge.exposure import Exposure
from harness_helpers.bridge.peer import BridgeError, Peer
from harness_helpers.bridge.references import is_lazy
from harness_helpers.runner.imports import Files

__tracebackhide__ = True
_GENERATOR_METHODS = ("send", "throw", "close", "asend", "athrow", "aclose")
REMEDY = 'Change the check, or set trust = "shared"'
TWO_OBJECTS = (
    "warning: the check compares two of the worker's objects, so their own methods decide, and "
    "can be rigged. Compare plain data that you take from them"
)


def cannot_cross(what: str) -> str:
    return f"{what} cannot cross between the check and the worker's code. {REMEDY}."


class InSubject(Exception):
    """Where in the subject an exception was raised, by the subject's own account."""


class Bridge(Peer):
    def __init__(
        self,
        config: dict[str, Any],
        files: Files,
        note: Callable[[str], None],
        channel: Channel | None = None,
    ) -> None:
        super().__init__(channel)  # type: ignore[arg-type]  # Opened at first use.
        self.borrows_objects = config["objects"]
        self.note = note
        self.violations: list[str] = []
        """Each fails the test that it happened in, even if the test caught the exception."""
        self._exchange = config["exchange"]
        self._exposure = Exposure(files)
        self._temporary = os.environ.get("TMPDIR", "/tmp") + "/"
        self._held_back: list[BaseException] = []

    def flattens(self, value: object) -> bool:
        return not (values.is_mutable(value) and self._exposure.is_own(type(value)))

    def fail(self, message: str) -> NoReturn:
        self.violations.append(message)
        self.note(message)
        raise BridgeError(message) from None

    def refuse(self, what: str) -> NoReturn:
        self.fail(cannot_cross(what))

    def send(self, message: list[Any]) -> None:
        if self.channel is None:
            try:
                outgoing, incoming = connect(self._exchange, "bridge", ("down",), ("up",))
            except OSError:
                raise Garbled("it ended") from None
            self.channel = Channel(incoming, outgoing)
            # A greeting shows that the subject is there. Only a call may take as long as it likes.
            if self.channel.receive(CONNECT_S) != "hello":
                raise Garbled("it did not greet the check")
        self.channel.send(message)

    def receive(self) -> list[Any]:
        message = self.channel.receive()
        if type(message) is not list or [type(part) for part in message[3:]] != [str] * 3:
            raise Garbled("it sent a message of no known shape")
        for stream, text in ((sys.stdout, message[3]), (sys.stderr, message[4])):
            if text and stream is not None:
                try:
                    stream.write(text)
                except UnicodeError:
                    stream.write(text.encode("ascii", "backslashreplace").decode())
        return message

    def conclude(self, operation: str, kind: str, result: Any, extra: list[Any]) -> Any:
        if self._held_back:
            first = self._held_back[0]
            self._held_back.clear()
            raise first
        if kind == "raise" and issubclass(type(result), BaseException):
            self._vet(result)
            if extra[2] and result.__context__ is None:
                result.__context__ = InSubject(extra[2][:10_000])
        return super().conclude(operation, kind, result, extra)

    def _vet(self, error: BaseException) -> None:
        """The subject can also raise an exception, or use a class, that the check once lent it."""
        if isinstance(error, SystemExit) and self.may_exit:
            vars(error)["_from_subject"] = True
        elif isinstance(error, StopIteration) or _steers_the_run(error):
            self.refuse(f"raising the check's own {type(error).__name__}")
        elif type(error).__name__ in ("StopIteration", "KeyboardInterrupt", "SkipTest"):
            self.note(cannot_cross(f"a real {type(error).__name__}, raised by a call,"))
        elif isinstance(error, OSError) and str(error.filename).startswith(self._temporary):
            self.note(cannot_cross("a file in the check's temporary folder"))

    def failure(self, error: BaseException) -> tuple[str, Any]:
        if isinstance(error, CannotCross):
            self.violations.append(str(error))
            self.note(cannot_cross(str(error)))
            error = BridgeError(cannot_cross(str(error)))
        elif isinstance(error, StopIteration):
            return "raise", RuntimeError("a callback raised StopIteration")
        if isinstance(error, AssertionError) or not isinstance(error, Exception) or _is_skip(error):
            # A verdict of the check's own: the subject may neither swallow it nor read its text.
            self._held_back.append(error)
            return "raise", AssertionError() if isinstance(error, Exception) else BaseException()
        return "raise", error

    def ask(self, operation: str, *args: object) -> Any:
        # Otherwise any object could cross as an iterator, and bring methods that agree to anything.
        limited = operation == "get" and not self.borrows_objects and is_lazy(type(args[0]))
        if limited and args[1] not in _GENERATOR_METHODS:
            message = cannot_cross(f"an iterator's {args[1]!r}, without `objects = true`,")
            self.note(message)
            raise AttributeError(message)
        return super().ask(operation, *args)

    def special(self, stand_in: object, name: str, args: tuple[object, ...]) -> Any:
        if name == "__next__":
            return super().special(stand_in, name, args)
        if not self.borrows_objects and name not in proxies.LIMITED:
            self.refuse(f"{name} of a class, without `objects = true`,")
        if name in proxies.COMPARISONS or name == "__contains__":
            if not isinstance(args[0], (proxies.Proxy, proxies.Mirror)):
                return self._compare_here(stand_in, name, args[0])
            self.note(TWO_OBJECTS)
        return super().special(stand_in, name, args)

    def _compare_here(self, stand_in: Any, name: str, other: object) -> Any:
        """Compare with one of the check's values, which the subject is never shown."""
        plain = self.ask("plain", stand_in)
        if plain is not NotImplemented and not self.references.is_borrowed(plain):
            return getattr(operator, name)(plain, other)
        what = f"{name} between a {type(stand_in).__name__} and one of the check's values"
        if name != "__contains__":
            if other is not None:
                self.note(cannot_cross(what))
            return NotImplemented
        if proxies.look_up(type(stand_in), "__iter__") is proxies.MISSING:
            self.refuse(what)
        return any(other == item for item in stand_in)

    def dataclass_part(self, stand_in: object, name: str) -> Any:
        if not self.borrows_objects:
            raise AttributeError(name)
        if name == "__dataclass_params__":
            return self.ask("get", stand_in, name)
        import dataclasses

        fields = {}
        for label, kind, options in self.ask("fields", stand_in):
            # dataclasses reads the attribute of that name, which must not be the stand-in's own.
            if type(label) is not str or label.startswith(("__", "_harness_")):
                self.refuse("a dataclass with a field of a reserved name")
            fields[label] = field = dataclasses.field(**options)
            field.name, field.type, field._field_type = label, kind, vars(dataclasses)["_FIELD"]
        return fields

    def construct_error(self, error: BaseException, args: object, named: object) -> None:
        if self.borrows_objects and self.references.is_borrowed(type(error)):
            twin = self.ask("call", type(error), args, named)
            if type(twin) is type(error) and self.references.is_borrowed(twin):
                error.args = twin.args
                vars(error).update(vars(twin))
                self.references.alias(error, twin)

    def error_attribute(self, error: BaseException, name: str) -> Any:
        if not (name.startswith("_") or self.broken) and self.references.is_borrowed(error):
            value = self.ask("member", error, name)
            if self.borrows_objects or not callable(value):
                return value
        return super().error_attribute(error, name)

    def _guard(self, target: Any, name: str, allowed: Callable[[Any, str], bool]) -> None:
        if type(name) is not str or not allowed(target, name):
            what = f"the attribute {name!r:.80} of the check's {type(target).__name__}"
            if not str(name).startswith("__"):
                self.note(cannot_cross(what))
            raise AttributeError(f"{what} is out of reach")

    def perform(self, handler: Any, args: list[Any]) -> Any:
        # Otherwise the subject could have any value that it can build, such as a str, worked on.
        if not args or not (args[0] is None or self.references.is_lent(args[0])):
            raise TypeError("not one of the check's objects")
        return handler(*args)

    def on_get(self, target: Any, name: str) -> Any:
        self._guard(target, name, self._exposure.may_read)
        return getattr(target, name)

    def on_set(self, target: Any, name: str, value: object) -> None:
        self._guard(target, name, self._exposure.may_write)
        setattr(target, name, value)

    def on_delete(self, target: Any, name: str) -> None:
        self._guard(target, name, self._exposure.may_write)
        delattr(target, name)

    def on_dir(self, target: Any) -> list[str]:
        return [name for name in dir(target) if self._exposure.may_read(target, name)]

    def on_special(self, target: Any, name: str, args: tuple[Any, ...]) -> Any:
        if name in ("__repr__", "__str__", "__format__") and not self._exposure.shows(target):
            return f"<{type(target).__name__} of the check's>"
        return super().on_special(target, name, args)

    def on_await(self, target: Any) -> Any:
        try:
            next(type(target).__await__(target))
        except StopIteration as stop:
            return stop.value
        raise CannotCross("a coroutine of the check's that waits")

    def on_warn(self, nothing: None, warning: Warning) -> None:
        warnings.warn(warning, stacklevel=1)

    # The real standard input may hold the answers. Only what a test put in its place is offered.
    def on_input(self, nothing: None, *prompt: str) -> str:
        if sys.stdin is sys.__stdin__ and isinstance(input, types.BuiltinFunctionType):
            raise EOFError("EOF when reading a line")
        return input(*prompt)

    def on_stdin(self, nothing: None, whole: bool, size: int) -> str:
        if sys.stdin is sys.__stdin__:
            return ""
        return (sys.stdin.read if whole else sys.stdin.readline)(size)


def _is_skip(error: BaseException) -> bool:
    return isinstance(error, getattr(sys.modules.get("unittest"), "SkipTest", ()))


def _steers_the_run(error: BaseException) -> bool:
    if _is_skip(error) or isinstance(error, (KeyboardInterrupt, GeneratorExit, SystemExit)):
        return True
    return any(base.__module__.startswith("_pytest") for base in type(error).__mro__) or (
        isinstance(error, getattr(sys.modules.get("_pytest.outcomes"), "OutcomeException", ()))
    )
