"""What the check does for the subject, when the subject uses something that a test passed in."""

from __future__ import annotations

import contextlib
import functools
import sys
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from harness_helpers.bridge import failures, signatures
from harness_helpers.bridge.channel import BridgeError, CannotCross, Channel, ProtocolError
from harness_helpers.bridge.check_objects import CheckObjects, OpaqueObjects
from harness_helpers.bridge.client import CONNECT_S, connect
from harness_helpers.bridge.exposure import Exposure, as_mock
from harness_helpers.bridge.peer import Peer
from harness_helpers.bridge.values import Decoder

__tracebackhide__ = True
REMEDY = 'Change the check, or set trust = "shared"'


def cannot_cross(what: str) -> str:
    return f"{what} cannot cross between the check and the worker's code. {REMEDY}."


class CheckServer(Peer):
    """The half of the check's end that serves requests. All that arrives here is untrusted."""

    references: CheckObjects

    def __init__(
        self,
        config: dict[str, Any],
        is_own_file: Callable[[str], bool],
        note: Callable[[str], None],
        channel: Channel | None = None,
    ) -> None:
        self.exposure, self.note = Exposure(is_own_file), note
        self.violations: list[str] = []
        """Each fails the test that it happened in, even if the test caught the exception."""
        self.held_back: list[BaseException] = []
        """The check's failures that the subject has met. The request under way raises them."""
        tables = CheckObjects if config["objects"] else OpaqueObjects
        references = tables(self, self.exposure, self.held_back.append)
        super().__init__(channel, references, first_number=0)  # type: ignore[arg-type]
        self._exchange = config["exchange"]

    def fail(self, message: str) -> NoReturn:
        self.violations.append(message)
        self.note(message)
        raise BridgeError(message) from None

    def refuse(self, what: str) -> NoReturn:
        self.fail(cannot_cross(what))

    def transmit(self, message: list[Any]) -> None:
        # The channel is opened at its first use, since many checks never need one.
        if self.channel is None:
            try:
                outgoing, incoming = connect(self._exchange, "bridge", ("down",), ("up",))
            except OSError:
                raise ProtocolError("it ended") from None
            self.channel = Channel(incoming, outgoing)
            # A greeting shows that the subject is there. Only a call may take as long as it likes.
            if self.channel.receive(CONNECT_S) != "hello":
                raise ProtocolError("it did not greet the check")
        self.channel.send(message)

    def receive(self) -> list[Any]:
        """The subject ends each message with its two output streams, and where it last raised."""
        message = self.channel.receive()
        if type(message) is not list or [type(part) for part in message[4:]] != [str] * 3:
            raise ProtocolError("it sent a message of no known shape")
        for stream, text in ((sys.stdout, message[4]), (sys.stderr, message[5])):
            if text and stream is not None:
                try:
                    stream.write(text)
                except UnicodeError:
                    stream.write(text.encode("ascii", "backslashreplace").decode())
        return message

    def decoder(self, operation: str = "") -> Decoder:
        return Decoder(self.references, self.shared, operation)

    def failure(self, error: BaseException) -> tuple[str, Any]:
        if isinstance(error, CannotCross):
            self.violations.append(str(error))
            self.note(cannot_cross(str(error)))
            error = BridgeError(cannot_cross(str(error)))
        if failures.is_failure(error) and not self.references.is_borrowed(error):
            self.held_back.append(error)
            return "raise", failures.blank(error)
        return "raise", error

    def perform(self, handler: Any, args: list[Any]) -> Any:
        # Otherwise the subject could have any value that it can build, such as a str, worked on.
        if not args or not (args[0] is None or self.references.is_lent(args[0])):
            raise TypeError("not one of the check's objects")
        return handler(*args)

    def _guard(self, target: Any, name: str, allowed: Callable[[Any, str], bool]) -> None:
        if type(name) is not str or not allowed(target, name):
            what = f"the attribute {name!r:.80} of the check's {type(target).__name__}"
            if not str(name).startswith("__"):
                self.note(cannot_cross(what))
            raise AttributeError(f"{what} is out of reach")

    def on_get(self, target: Any, name: str) -> Any:
        self._guard(target, name, self.exposure.may_read)
        return getattr(target, name)

    def on_set(self, target: Any, name: str, value: object) -> bool:
        """Returns False for a new private attribute, which the subject is to keep on its side."""
        if name.startswith("_") and name not in dir(target):
            return False
        self._guard(target, name, self.exposure.may_write)
        setattr(target, name, value)
        return True

    def on_delete(self, target: Any, name: str) -> None:
        self._guard(target, name, self.exposure.may_write)
        delattr(target, name)

    def on_dir(self, target: Any) -> list[str]:
        return [name for name in dir(target) if self.exposure.may_read(target, name)]

    def on_vars(self, target: Any) -> dict[str, object]:
        found = getattr(target, "__dict__").items()  # noqa: B009
        return {name: value for name, value in found if self.exposure.may_read(target, name)}

    def on_spec(self, target: Any) -> object:
        """The worker's class that a mock was told to pose as."""
        return target.__class__ if self.references.is_borrowed(target.__class__) else None

    def on_signature(self, target: Any) -> object:
        return signatures.describe(target, withholds=True)

    def on_fields(self, target: Any) -> list[tuple[str, object, dict[str, object]]]:
        return [row for row in super().on_fields(target) if self.exposure.may_read(target, row[0])]

    def on_call(self, target: Any, args: tuple[Any, ...], named: Any) -> Any:
        if not self.exposure.may_call(target):
            raise TypeError(f"{type(target).__name__!r} object is not callable")
        with self._spying_in_subject(as_mock(target)):
            return super().on_call(target, *signatures.restore_defaults(target, args, dict(named)))

    @contextlib.contextmanager
    def _spying_in_subject(self, mock: Any) -> Iterator[None]:
        """Have the subject run the library's function that a mock passes its calls on to."""
        with contextlib.ExitStack() as undo:
            for name in ("_mock_wraps", "side_effect") if mock is not None else ():
                inner = getattr(mock, name)
                if callable(inner) and not self.exposure.may_call(inner):
                    undo.callback(setattr, mock, name, inner)
                    setattr(mock, name, functools.partial(self._call_in_subject, inner))
            yield

    def _call_in_subject(self, function: object, *args: object, **named: object) -> Any:
        return super().call(function, args, named)

    def on_special(self, target: Any, name: str, args: tuple[Any, ...], home: type | None) -> Any:
        if name == "__call__":
            return self.on_call(target, args, {})
        if name in ("__repr__", "__str__", "__format__") and not self.exposure.shows(target, name):
            return f"<{type(target).__name__} of the check's>"
        return super().on_special(target, name, args, None)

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

    def on_stdin(self, nothing: None, binary: bool, whole: bool, size: int) -> str | bytes:
        if sys.stdin is sys.__stdin__:
            return ""
        stream = getattr(sys.stdin, "buffer", sys.stdin) if binary else sys.stdin
        return (stream.read if whole else stream.readline)(size)
