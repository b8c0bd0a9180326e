"""One end of the bridge. Either end asks, and answers the other's questions while it waits.

["ask", operation, arguments, ...]
["value" | "raise" | "stop" | "refuse", result, changes to the arguments, ...]
"""

from __future__ import annotations

import copy
import sys
import threading
from typing import Any, NoReturn

from harness_helpers.bridge import proxies, values
from harness_helpers.bridge.channel import CannotCross, Channel, Garbled
from harness_helpers.bridge.references import References

__tracebackhide__ = True
_ATTRIBUTE_OPERATIONS = ("get", "import")


class BridgeError(BaseException):
    """Something could not cross. Not an `Exception`, so that `raises(Exception)` is no match."""


class Flatten:
    """An answer that is to be sent as plain data even though its class is a subclass."""

    def __init__(self, value: object) -> None:
        self.value = value


class Peer:
    trusting = False
    """Whether the other side may name files, and raise any exception."""
    lends_objects = True
    borrows_objects = True
    may_exit = True

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.references = References(self)
        self.turn = threading.RLock()
        self.broken: str | None = None

    def flattens(self, value: object) -> bool:
        """Whether an instance of a plain type's subclass goes by value."""
        raise NotImplementedError

    def place(self, path: str) -> str:
        return path

    def fail(self, message: str) -> NoReturn:
        raise BridgeError(message)

    def refuse(self, what: str) -> NoReturn:
        raise BridgeError(what)

    def send(self, message: list[Any]) -> None:
        self.channel.send(message)

    def receive(self) -> list[Any]:
        return self.channel.receive()  # type: ignore[no-any-return]

    def special(self, stand_in: object, name: str, args: tuple[object, ...]) -> Any:
        return self.ask("next" if name == "__next__" else "special", stand_in, name, args)

    def dataclass_part(self, stand_in: object, name: str) -> Any:
        raise AttributeError(name)

    def construct_error(self, error: BaseException, args: object, named: object) -> None:
        """Finish an exception that this side is making, of a class of the other side's."""

    def error_attribute(self, error: BaseException, name: str) -> Any:
        """An attribute that did not come with one of the other side's exceptions."""
        raise AttributeError(f"{type(error).__name__!r} object has no attribute {name!r}")

    def ask(self, operation: str, *args: object) -> Any:
        with self.turn:
            if self.broken:
                self.fail(self.broken)
            encoder = values.Encoder(self)
            try:
                self.send(["ask", operation, encoder.each(args, -2)])
                kind, result, extra = self._await_answer(operation, encoder)
            except CannotCross as error:
                self.refuse(str(error))
            except Garbled as error:
                self.broken = f"the bridge to the worker's code is lost: {error}"
                self.fail(self.broken)
        return self.conclude(operation, kind, result, extra)

    def _await_answer(self, operation: str, encoder: values.Encoder) -> tuple[str, Any, list[Any]]:
        try:
            message = self.receive()
            while message[0] == "ask":
                self.answer(message)
                message = self.receive()
        except (Garbled, BridgeError):
            raise
        except BaseException:
            # As by an alarm. The answer is still to come, and would be taken for the next one's.
            self.broken = "the bridge to the worker's code is lost: a call was interrupted"
            raise
        decoder = values.Decoder(self, encoder.numbered, operation in _ATTRIBUTE_OPERATIONS)
        try:
            result = decoder.decode(message[1])
            decoder.apply(message[2])
        except (CannotCross, Garbled):
            raise
        except Exception:
            raise Garbled("it sent a value that cannot be built") from None
        return message[0], result, message[3:]

    def conclude(self, operation: str, kind: str, result: Any, extra: list[Any]) -> Any:
        if kind == "value":
            return result
        if kind == "stop" and operation == "next":
            raise StopIteration(result)
        if kind == "raise" and issubclass(type(result), BaseException):
            raise result
        self.refuse(result[:300] if type(result) is str else "an answer of no known kind")

    def answer(self, message: list[Any]) -> None:
        decoder = values.Decoder(self)
        earlier: list[list[Any]] = []
        try:
            operation, args = message[1], decoder.each(message[2], -2)
            handler = getattr(self, "on_" + operation)
        except CannotCross as error:
            kind, result = self.failure(error)
        except Exception:
            raise Garbled("it asked for what cannot be built") from None
        else:
            earlier = [values.contents(container) for container in decoder.numbered]
            try:
                kind, result = "value", self.perform(handler, args)
            except StopIteration as stop:
                kind, result = ("stop", stop.value) if operation == "next" else self.failure(stop)
            except BaseException as error:
                kind, result = self.failure(error)
        if self.broken:
            self.fail(self.broken)
        try:
            encoder = values.Encoder(self, decoder.numbered)
            flatten = type(result) is Flatten
            encoded = encoder.encode(result.value if flatten else result, flatten=flatten)
            self.send([kind, encoded, encoder.changes(earlier)])
        except Garbled:
            raise
        except Exception as error:
            what = error if isinstance(error, CannotCross) else CannotCross(repr(error))
            self.send([*self.failure(what), []])

    def perform(self, handler: Any, args: list[Any]) -> Any:
        return handler(*args)

    def failure(self, error: BaseException) -> tuple[str, Any]:
        """The kind of answer, and the result, that stand for an exception on this side."""
        if isinstance(error, (CannotCross, BridgeError)):
            return "refuse", str(error)
        return "raise", error

    def on_call(self, target: Any, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
        return target(*args, **named)

    def on_next(self, target: Any, *unused: object) -> Any:
        return next(target)

    def on_special(self, target: Any, name: str, args: tuple[Any, ...]) -> Any:
        method = proxies.look_up(type(target), name) if name in proxies.SPECIALS else None
        if method is proxies.MISSING or method is None:
            raise TypeError(f"{type(target).__name__!r} object does not support {name}")
        if hasattr(type(method), "__get__"):
            method = type(method).__get__(method, target, type(target))
        return method(*args)

    def on_awaits(self, target: Any) -> bool:
        from inspect import iscoroutinefunction

        # An AsyncMock is known only by asyncio's mark.
        mark = getattr(sys.modules.get("asyncio.coroutines"), "_is_coroutine", proxies.MISSING)
        return iscoroutinefunction(target) or getattr(target, "_is_coroutine", None) is mark

    def on_copy(self, target: Any, deep: bool) -> Any:
        return copy.deepcopy(target) if deep else copy.copy(target)
