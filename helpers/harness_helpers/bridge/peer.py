"""One end of the bridge. Either end asks, and answers the other's requests while it waits.

["ask", [operation, *arguments], changed containers, dropped containers, ...]
["value" | "raise" | "stop" | "refuse", result, changed containers, dropped containers, ...]
"""

from __future__ import annotations

import copy
import sys
import threading
from types import FrameType
from typing import Any, NoReturn

from harness_helpers.bridge import containers, exceptions, iterators, proxies, source, values
from harness_helpers.bridge.channel import BridgeError, CannotCross, Channel, ProtocolError
from harness_helpers.bridge.references import References

__tracebackhide__ = True
# By these, asyncio and inspect know a coroutine function that is not a real function.
_COROUTINE_MARKS = {
    "_is_coroutine": ("asyncio.coroutines", "_is_coroutine"),
    "_is_coroutine_marker": ("inspect", "_is_coroutine_mark"),
}
_FIELD_OPTIONS = ("default", "default_factory", "init", "repr", "hash", "compare", "metadata")


class AsPlain:
    """An answer that is to be sent as plain data, even though its class is a subclass."""

    def __init__(self, value: object) -> None:
        self.value = value


class Peer(exceptions.ErrorOwner):
    """What both ends do alike. A method named `on_X` serves the other end's request X."""

    def __init__(self, channel: Channel, references: References, first_number: int) -> None:
        self.channel, self.references = channel, references
        self.shared = containers.SharedContainers(first_number)
        self.turn = threading.RLock()
        self.broken: str | None = None
        self._batches = iterators.Batches(self)

    def fail(self, message: str) -> NoReturn:
        raise BridgeError(message)

    def refuse(self, what: str) -> NoReturn:
        raise BridgeError(what)

    def transmit(self, message: list[Any]) -> None:
        self.channel.send(message)

    def receive(self) -> list[Any]:
        return self.channel.receive()  # type: ignore[no-any-return]

    def decoder(self, operation: str = "") -> values.Decoder:
        return values.Decoder(self.references, self.shared)

    def send(self, kind: str, payload: Any) -> None:
        encoder = values.Encoder(self.references, self.shared)
        changes = [[number, encoder.each(new, 0)] for number, new in self.shared.changed()]
        dropped = self.containers_to_drop(kind)
        encoder = values.Encoder(self.references, self.shared)
        if kind == "ask":
            encoded = encoder.each(payload, -2)
        elif type(payload) is AsPlain:
            encoded = encoder.as_plain(payload.value, 0)
        else:
            encoded = encoder.encode(payload)
        self.transmit([kind, encoded, changes, dropped])

    def containers_to_drop(self, kind: str) -> list[int]:
        return self.shared.take_dropped()

    def spoil(self, container: object, items: list[Any]) -> None:
        """Called when the other side has changed a result that it may no longer change."""

    def _read(self, message: list[Any], operation: str = "") -> Any:
        """Bring the shared containers up to date with a message, and decode its payload."""
        kind, payload, changes, dropped = message[:4]
        decoder = self.decoder()
        for number, encoded in changes:
            items, entry = decoder.each(encoded, 0), self.shared.entries.get(number)
            if entry is not None and entry.frozen:
                self.shared.drop(number)
                self.spoil(entry.container, items)
            elif entry is not None:
                containers.refill(entry.container, items)
                entry.known = containers.contents(entry.container)
        for number in dropped:
            self.shared.forget(number)
        decoder = self.decoder(operation)
        return decoder.each(payload, -2) if kind == "ask" else decoder.decode(payload)

    def ask(self, operation: str, *args: object) -> Any:
        with self.turn:
            if self.broken:
                self.fail(self.broken)
            try:
                self.send("ask", (operation, *args))
                message = self._await_answer()
                result = self._read_answer(message, operation)
            except CannotCross as error:
                return self.cannot_answer(operation, str(error))
            except ProtocolError as error:
                self.broken = f"the bridge to the worker's code is lost: {error}"
                self.fail(self.broken)
        return self.conclude(operation, message, result)

    def cannot_answer(self, operation: str, what: str) -> Any:
        self.refuse(what)

    def _await_answer(self) -> list[Any]:
        try:
            message = self.receive()
            while message[0] == "ask":
                self.answer(message)
                message = self.receive()
        except (ProtocolError, BridgeError):
            raise
        except BaseException:
            # An alarm does this. The answer is still to come, and would be taken for the next one.
            self.broken = "the bridge to the worker's code is lost: a call was interrupted"
            raise
        return message

    def _read_answer(self, message: list[Any], operation: str) -> Any:
        try:
            return self._read(message, operation)
        except (CannotCross, ProtocolError):
            raise
        except Exception as error:
            why = f"{type(error).__name__}: {error!s:.200}"
            raise ProtocolError(f"it sent a value that cannot be built ({why})") from None

    def conclude(self, operation: str, message: list[Any], result: Any) -> Any:
        kind = message[0]
        if kind == "value":
            return result
        if kind == "stop" and operation == "next":
            raise StopIteration(result)
        if kind == "raise" and issubclass(type(result), BaseException):
            raise result
        what = result[:300] if type(result) is str else "an answer of no known kind"
        return self.cannot_answer(operation, what)

    def answer(self, message: list[Any]) -> None:
        kind, result = self._serve(message)
        if self.broken:
            self.fail(self.broken)
        try:
            self.send(kind, result)
        except ProtocolError:
            raise
        except Exception as error:
            what = error if isinstance(error, CannotCross) else CannotCross(repr(error))
            self.send(*self.failure(what))

    def _serve(self, message: list[Any]) -> tuple[str, Any]:
        try:
            operation, *args = self._read(message)
            handler = getattr(self, "on_" + operation)
        except (CannotCross, BridgeError) as error:
            return self.failure(error)
        except Exception:
            raise ProtocolError("it asked for what cannot be built") from None
        try:
            return "value", self.perform(handler, args)
        except StopIteration as stop:
            return ("stop", stop.value) if operation == "next" else self.failure(stop)
        except BaseException as error:
            return self.failure(error)

    def perform(self, handler: Any, args: list[Any]) -> Any:
        return handler(*args)

    def failure(self, error: BaseException) -> tuple[str, Any]:
        """The kind of answer, and the result, that stand for an exception on this side."""
        if isinstance(error, (CannotCross, BridgeError)):
            return "refuse", str(error)
        return "raise", error

    def attribute(self, stand_in: object, name: str, caller: FrameType) -> Any:
        if name in _COROUTINE_MARKS:
            module, mark = _COROUTINE_MARKS[name]
            is_function = callable(stand_in) and not isinstance(stand_in, proxies.Mirror)
            if not is_function or self.ask("awaits", stand_in) is not True:
                raise AttributeError(name)
            return getattr(sys.modules.get(module), mark, None) or getattr(
                sys.modules[module], name
            )
        if name == "__dataclass_fields__":
            return self._dataclass_fields(stand_in)
        return self.ask("get", stand_in, name)

    def _dataclass_fields(self, stand_in: object) -> dict[str, Any]:
        import dataclasses

        fields = {}
        for label, kind, options in self.ask("fields", stand_in):
            # dataclasses reads the attribute of that name, which must not be the stand-in's own.
            if type(label) is not str or label.startswith(("__", "_harness_")):
                self.refuse("a dataclass with a field of a reserved name")
            fields[label] = field = dataclasses.field(**options)
            field.name, field.type, field._field_type = label, kind, vars(dataclasses)["_FIELD"]
        return fields

    def special(self, stand_in: object, name: str, args: tuple[Any, ...], home: type | None) -> Any:
        if name == "__next__" and home is None:
            return self._batches.next(stand_in)
        if name not in ("__iter__", "__len__", "__length_hint__"):
            return self.ask("special", stand_in, name, args, home)
        frames = source.stack(sys._getframe())
        caller = next(f for f in frames if not source.module_of(f).startswith(__package__))
        if name == "__iter__":
            iterator = self.ask("special", stand_in, name, args, home)
            self._batches.note_iter(stand_in, iterator, caller)
            return iterator
        self._batches.note_length(stand_in, caller)
        is_hint = name == "__length_hint__"
        return NotImplemented if is_hint else self.ask("special", stand_in, name, args, home)

    def on_shape(self, nothing: None, number: int) -> tuple[Any, ...]:
        return tuple(self.references.shape(number))

    def on_call(self, target: Any, args: tuple[Any, ...], named: Any) -> Any:
        return target(*args, **dict(named))

    def on_next(self, target: Any, *sent: object) -> Any:
        return target.send(*sent) if sent else next(target)

    def on_take(self, target: Any) -> tuple[tuple[Any, ...], bool]:
        return self._batches.take(target)

    def on_special(self, target: Any, name: str, args: tuple[Any, ...], home: type | None) -> Any:
        method = proxies.look_up(home or type(target), name) if name in proxies.SPECIALS else None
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

    def on_fields(self, target: Any) -> list[tuple[str, object, dict[str, object]]]:
        import dataclasses

        if not dataclasses.is_dataclass(target):
            raise AttributeError("__dataclass_fields__")
        found = []
        for field in dataclasses.fields(target):
            options = {name: getattr(field, name) for name in _FIELD_OPTIONS}
            given = {name: v for name, v in options.items() if v is not dataclasses.MISSING}
            found.append((field.name, field.type, given))
        return found
