"""What crosses by reference: the objects that this side has lent, and those it has borrowed."""

from __future__ import annotations

import types
from typing import TYPE_CHECKING, Any

from harness_helpers.bridge import proxies, raised
from harness_helpers.bridge.channel import CannotCross, Garbled

if TYPE_CHECKING:
    from harness_helpers.bridge.peer import Peer
    from harness_helpers.bridge.values import Decoder, Encoder

_FLAVOURS = {
    types.FunctionType: "function",
    types.GeneratorType: "generator",
    types.CoroutineType: "coroutine",
    types.ModuleType: "module",
}
_MAX_CAUSES = 10


def is_lazy(kind: type) -> bool:
    """Whether instances stand for values that are yet to come."""
    names = ("__next__", "__await__", "__anext__")
    return any(proxies.look_up(kind, name) is not proxies.MISSING for name in names)


def is_code(value: object) -> bool:
    return callable(value) or isinstance(value, types.ModuleType)


class References:
    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._numbers: dict[int, int] = {}
        self._held: list[object] = []
        # A class that is only named, as some object's type, is not thereby lent.
        self._lent: set[int] = set()
        self._classes: dict[int, list[Any]] = {}
        self._borrowed: dict[int, Any] = {}
        self._origins: dict[int, tuple[int, object]] = {}

    def is_borrowed(self, value: object) -> bool:
        return id(value) in self._origins

    def is_lent(self, value: object) -> bool:
        return self._numbers.get(id(value)) in self._lent

    def adopt(self, stand_in: object, number: int) -> None:
        self._borrowed[number] = stand_in
        self._origins[id(stand_in)] = number, stand_in

    def alias(self, stand_in: object, twin: object) -> None:
        """Have `stand_in` take the place of `twin` from now on."""
        self.adopt(stand_in, self._origins[id(twin)][0])

    def _number(self, value: object, lend: bool = True) -> int:
        number = self._numbers.setdefault(id(value), len(self._held))
        if number == len(self._held):
            self._held.append(value)
        if lend:
            self._lent.add(number)
        return number

    def describe(self, value: Any, encoder: Encoder, depth: int) -> Any:
        if id(value) in self._origins:
            return ["yours", self._origins[id(value)][0]]
        kind = type(value)
        if kind is types.TracebackType:
            return None
        if issubclass(kind, BaseException):
            return self._describe_error(value, encoder, depth)
        is_class = issubclass(kind, type)
        if encoder.data_only and not (is_class and issubclass(value, BaseException)):
            raise CannotCross(f"a {kind.__name__}")
        if is_class:
            self._number(value)
            return self._describe_class(value)
        return ["object", self._number(value), self._describe_class(kind)]

    def _describe_class(self, kind: type) -> list[Any]:
        if id(kind) in self._origins:
            return ["yours", self._origins[id(kind)][0]]
        if id(kind) not in self._classes:
            is_error = issubclass(kind, BaseException)
            # The subject has nothing to keep from the check, which may go on to `type(it).NAME`.
            lend = is_error or (self._peer.trusting and self._peer.lends_objects)
            number = self._number(kind, lend)
            bases = [
                self._describe_class(base)
                for base in kind.__bases__
                if base is not object and issubclass(base, BaseException) == is_error
            ]
            if is_error:
                item = ["error class", number, kind.__name__, bases, raised.table_name(kind)]
            else:
                flavour = "collection" if hasattr(type(kind), "__iter__") else _FLAVOURS.get(kind)
                item = ["class", number, kind.__name__, bases, proxies.mask_of(kind), flavour]
            self._classes[id(kind)] = item
        return self._classes[id(kind)]

    def _describe_error(self, error: BaseException, encoder: Encoder, depth: int) -> Any:
        chain = encoder.open_errors
        if len(chain) >= _MAX_CAUSES or any(error is other for other in chain):
            return None
        chain.append(error)
        try:
            text, attributes = raised.parts(error)
            return [
                "error",
                self._number(error),
                self._describe_class(type(error)),
                [encoder.attempt(arg, depth, repr) for arg in error.args],
                text,
                [[name, encoder.attempt(v, depth, repr)] for name, v in attributes.items()],
                encoder.encode(error.__cause__, depth + 1),
            ]
        finally:
            chain.pop()

    def build(self, item: list[Any], decoder: Decoder, depth: int) -> Any:
        tag, number = item[:2]
        if tag == "error":
            return self._build_error(item, decoder, depth)
        if tag not in ("object", "class"):
            return self._build_class(item)
        kind = self._build_class(item[2] if tag == "object" else item)
        if not issubclass(kind, proxies.Proxy):
            raise Garbled("it sent an object of a class that is not its own")
        flavour = item[2][-1] if tag == "object" else "class"
        if not self._peer.borrows_objects and not (tag == "object" and is_lazy(kind)):
            calls = proxies.look_up(kind, "__call__") is not proxies.MISSING
            if not (decoder.attribute and (calls or flavour in ("class", "module"))):
                what = "the class" if tag == "class" else "an object of the class"
                raise CannotCross(f"{what} {kind.__name__}, without `objects = true`,")
        if tag == "class":
            return kind
        if number not in self._borrowed:
            stand_in = object.__new__(kind)
            object.__setattr__(stand_in, proxies.PEER, self._peer)
            self.adopt(stand_in, number)
            if flavour == "coroutine":
                self.adopt(proxies.as_coroutine(stand_in), number)
        found = self._borrowed[number]
        # Or what once crossed as a function could come back under an iterator's name.
        if not (self._peer.borrows_objects or decoder.attribute or is_lazy(type(found))):
            raise Garbled("it sent an object whose class has changed")
        return found

    def _build_class(self, item: list[Any]) -> Any:
        tag, number = item[:2]
        if type(number) is not int or tag not in ("yours", "class", "error class"):
            raise Garbled("it sent a value of no known kind")
        if tag == "yours":
            if number not in self._lent:
                raise CannotCross("the class of one of the check's objects")
            return self._held[number]
        if number in self._borrowed:
            known = self._borrowed[number]
            if not issubclass(known, proxies.Proxy if tag == "class" else BaseException):
                raise Garbled("it sent a class under another's number")
            return known
        name, described = item[2:4]
        if not name.isprintable():
            raise Garbled("it sent a class with no proper name")
        kind = raised.from_table(item[4] or "", self._peer.trusting) if tag != "class" else None
        if kind is not None and (kind is not SystemExit or self._peer.may_exit):
            return kind
        # The bases are the sender's own, or from the table: making a subclass runs its code.
        bases = tuple(self._build_class(base) for base in described if base[0] == tag)
        if tag == "class":
            mask = item[4] if self._peer.borrows_objects else item[4] & proxies.LIMITED_MASK
            kind = proxies.mirror(self._peer, name[:200], bases, mask, item[5])
        else:
            kind = raised.mirror(self._peer, name[:200], _most_derived(bases))
        self.adopt(kind, number)
        return kind

    def _build_error(self, item: list[Any], decoder: Decoder, depth: int) -> BaseException:
        _, number, described, args, text, attributes, cause = item
        kind = self._build_class(described)
        args = decoder.each(args, depth)
        attributes = {name: decoder.decode(value, depth + 1) for name, value in attributes}
        if not self._peer.borrows_objects:
            attributes = {name: value for name, value in attributes.items() if not callable(value)}
        cause = decoder.decode(cause, depth + 1)
        if number not in self._borrowed:
            error = raised.rebuild(kind, args, text, attributes)
            if cause is not None:
                error.__cause__ = cause
            vars(error)["_from_subject"] = True
            self.adopt(error, number)
        known = self._borrowed[number]
        if not isinstance(known, BaseException):
            raise Garbled("it sent an exception under another's number")
        return known


def _most_derived(bases: tuple[type, ...]) -> tuple[type, ...]:
    return tuple(b for b in bases if not any(o is not b and issubclass(o, b) for o in bases))
