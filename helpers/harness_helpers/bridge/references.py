"""What crosses by reference: the objects that this side has lent, and those it has borrowed.

["object", number, class]           an instance; its plain value follows if it has one
["flat", number, value]             an instance that crosses as the plain type it is derived from
["class", number]                   the receiver asks for the shape of one that is new to it
["error class", number, name]       the receiver may use its own class of that name
["error", number, class, ...]
["yours", number]                   something that the receiver lent
["your error", number, changes]     an exception that it lent, and the attributes set since
"""

from __future__ import annotations

import types
from typing import Any

from harness_helpers.bridge import exceptions, plain, proxies
from harness_helpers.bridge.channel import CannotCross, ProtocolError
from harness_helpers.bridge.proxies import Shape
from harness_helpers.bridge.values import Decoder, Encoder, Objects

_FLAVOURS = {
    types.FunctionType: "function",
    types.GeneratorType: "generator",
    types.CoroutineType: "coroutine",
    types.ModuleType: "module",
}
_MAX_CAUSES = 10


class References(Objects):
    """The tables of one side. Each side has a subclass that adds its own rules."""

    def __init__(self, owner: exceptions.ErrorOwner) -> None:
        self.owner = owner
        self._numbers: dict[int, int] = {}
        self._held: list[Any] = []
        self._lent: set[int] = set()
        self._borrowed: dict[int, Any] = {}
        self._origins: dict[int, tuple[int, object]] = {}
        self.shapes: dict[int, Shape] = {}
        """The shape of each mirror, by the mirror's id."""

    def may_lend(self, value: object) -> bool:
        """Whether the other side may use an object, and not only know that it exists."""
        return True

    def flattens(self, kind: type) -> bool:
        """Whether instances of this subclass of a plain type cross as that plain type."""
        raise NotImplementedError

    def standard_names(self, kind: type) -> list[tuple[str, str]]:
        """The classes that the other side may let an instance of `kind` pose as."""
        raise NotImplementedError

    def standard_class(self, module: str, name: str) -> type | None:
        raise NotImplementedError

    def context_of(self, error: BaseException) -> BaseException | None:
        """The exception that was being handled when `error` was raised, if it may be shown."""
        return None

    def real_error_class(self, name: str) -> type | None:
        """This side's own class of exceptions, if the other side may raise it by this name."""
        raise NotImplementedError

    def origin(self, value: object) -> int | None:
        found = self._origins.get(id(value))
        return None if found is None else found[0]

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

    def lend(self, value: object) -> int:
        number = self._numbers.setdefault(id(value), len(self._held))
        if number == len(self._held):
            self._held.append(value)
            if self.may_lend(value):
                self._lent.add(number)
        return number

    def describe(self, value: Any, encoder: Encoder, depth: int) -> Any:
        kind, tag = type(value), plain.tag_of(type(value))
        if id(value) in self._origins and issubclass(kind, BaseException):
            changes = encoder.encode(exceptions.take_changes(value), depth + 1)
            return ["your error", self.origin(value), changes]
        if id(value) in self._origins:
            return ["yours", self.origin(value)]
        if kind is types.TracebackType:
            return None
        if issubclass(kind, BaseException):
            return self._describe_error(value, encoder, depth)
        if issubclass(kind, type):
            return self.describe_class(value)
        if tag == "path":
            return encoder.as_plain(value, depth)
        # A list that can be hashed may be a key, which a plain list could not be.
        is_key = tag in plain.MUTABLE and proxies.look_up(kind, "__hash__") is not None
        if tag and tag not in plain.DERIVABLE and not is_key and self.flattens(kind):
            return ["flat", self.lend(value), encoder.as_plain(value, depth)]
        content = [encoder.as_plain(value, depth)] if tag in plain.DERIVABLE else []
        return ["object", self.lend(value), self.describe_class(kind), *content]

    def describe_class(self, kind: type) -> list[Any]:
        if id(kind) in self._origins:
            return ["yours", self.origin(kind)]
        if issubclass(kind, BaseException):
            return ["error class", self.lend(kind), self.error_name(kind)]
        return ["class", self.lend(kind)]

    def error_name(self, kind: type) -> str | None:
        return exceptions.name_of(kind)

    def _describe_error(self, error: BaseException, encoder: Encoder, depth: int) -> Any:
        chain = encoder.open_errors
        if len(chain) >= _MAX_CAUSES or any(error is other for other in chain):
            return None
        chain.append(error)
        try:
            text, attributes = exceptions.text_of(error), exceptions.attributes_of(error)
            return [
                "error",
                self.lend(error),
                self.describe_class(type(error)),
                encoder.each(error.args, depth),
                text,
                [[name, encoder.encode(value, depth + 1)] for name, value in attributes.items()],
                encoder.encode(error.__cause__, depth + 1),
                encoder.encode(self.context_of(error), depth + 1),
                error.__suppress_context__,
            ]
        finally:
            chain.pop()

    def shape(self, number: int) -> Shape:
        """Describe one of this side's classes, for the other side to mirror."""
        kind = self._held[number]
        is_error, tag = issubclass(kind, BaseException), plain.tag_of(kind)
        derived_from = tag if tag in plain.DERIVABLE else ""
        passed_over = (object, plain.FIXED[derived_from][0] if derived_from else None)
        # An exception names all its ancestors, since the other side leaves out those it lent.
        ancestors = kind.__mro__[1:] if is_error else kind.__bases__
        bases = [base for base in ancestors if issubclass(base, BaseException) == is_error]
        described = [self.describe_class(base) for base in bases if base not in passed_over]
        defined = {name for base in kind.__mro__ if base not in passed_over for name in vars(base)}
        specials = sorted(proxies.SPECIALS.intersection(defined))
        fields = proxies.look_up(kind, "_fields")
        return Shape(
            *(kind.__name__, kind.__qualname__, str(kind.__module__)),
            bases=tuple(tuple(item) for item in described if item[0] != "yours"),
            specials=tuple(specials),
            disabled=tuple(name for name in specials if proxies.look_up(kind, name) is None),
            flavour=self.flavour(kind),
            standard=tuple(self.standard_names(kind)),
            is_generic="__class_getitem__" in defined,
            derived_from=derived_from or "",
            fields=fields if tag == "tuple" and type(fields) is tuple else (),
            overrides=tuple(defined.intersection(dir(passed_over[1]))),
        )

    def flavour(self, kind: type) -> str:
        return "collection" if proxies.has(type(kind), "__iter__") else _FLAVOURS.get(kind, "")

    def flavour_of(self, mirror: type) -> str:
        return self.shapes[id(mirror)].flavour if id(mirror) in self.shapes else ""

    def checked_shape(self, shape: Shape) -> Shape:
        """Keep only those of the other side's names that a mirror may have."""
        if not shape.name.isprintable() or shape.derived_from not in ("", *plain.DERIVABLE):
            raise ProtocolError("it sent a class of no known shape")
        fields = () if any(name.startswith("__") for name in shape.fields) else shape.fields
        return shape._replace(
            name=shape.name[:200],
            module="".join([shape.module]),
            specials=tuple(proxies.SPECIALS.intersection(shape.specials)),
            disabled=tuple(proxies.SPECIALS.intersection(shape.disabled)),
            fields=tuple(f"_{n}" if name[:1] == "_" else name for n, name in enumerate(fields)),
            overrides=tuple(name for name in shape.overrides if not name.startswith("_")),
        )

    def build(self, item: list[Any], decoder: Decoder, depth: int) -> Any:
        tag, number = item[:2]
        if tag == "error":
            return self._build_error(item, decoder, depth)
        if tag == "your error":
            error = self.build_class(["yours", number])
            if not issubclass(type(error), BaseException):
                raise ProtocolError("it sent an exception under another's number")
            changes = dict(decoder.decode(item[2], depth + 1))
            exceptions.annotate(error, self.error_attributes(changes))
            return error
        if tag == "object":
            return self._build_object(item, decoder, depth)
        if tag == "flat" and item[2][0] not in plain.DERIVABLE:
            value = decoder.decode(item[2], depth + 1)
            if type(value) in plain.TAGS and plain.TAGS[type(value)] not in plain.DERIVABLE:
                self._origins[id(value)] = number, value
            return value
        decoder.each(item[2:] if tag == "yours" else [], depth)
        return self.build_class(item)

    def _build_object(self, item: list[Any], decoder: Decoder, depth: int) -> Any:
        _, number, described, *content = item
        kind, content = self.build_class(described), decoder.each(content, depth)
        if not issubclass(kind, proxies.Proxy):
            raise ProtocolError("it sent an object of a class that is not its own")
        if number not in self._borrowed:
            base = plain.FIXED[plain.tag_of(kind) or ""][0] if content else object
            stand_in = base.__new__(kind, *content)
            self.adopt(stand_in, number)
            if self.flavour_of(kind) == "coroutine":
                self.adopt(proxies.as_coroutine(stand_in), number)
        return self._borrowed[number]

    def build_class(self, item: Any) -> Any:
        tag, number = item[:2]
        if type(number) is not int or tag not in ("yours", "class", "error class"):
            raise ProtocolError("it sent a value of no known kind")
        if tag == "yours":
            if number not in self._lent:
                what = getattr(self._held[number], "__name__", type(self._held[number]).__name__)
                raise CannotCross(f"using {what}, a library's code with the check's rights,")
            return self._held[number]
        real = self.real_error_class(item[2]) if tag != "class" and item[2] else None
        if real is None and number not in self._borrowed:
            shape = self.checked_shape(Shape(*self.owner.ask("shape", None, number)))
            # The bases are the sender's own, or real exceptions: making a subclass runs their code.
            bases = tuple(self.build_class(base) for base in shape.bases if base[0] == tag)
            if tag == "class":
                known = (self.standard_class(*name) for name in shape.standard)
                kind = proxies.mirror(self.owner, shape, bases, next(filter(None, known), None))
            else:
                kind = exceptions.mirror(self.owner, shape, bases)
            self.shapes[id(kind)] = shape
            self.adopt(kind, number)
        kind = real or self._borrowed[number]
        if not issubclass(kind, proxies.Proxy if tag == "class" else BaseException):
            raise ProtocolError("it sent a class under another's number")
        return kind

    def _build_error(self, item: list[Any], decoder: Decoder, depth: int) -> BaseException:
        def part(encoded: object) -> Any:
            # An exception is worth more to a test than any one thing that it carries.
            try:
                return decoder.decode(encoded, depth + 1)
            except CannotCross as error:
                return f"<{error} cannot cross>"

        _, number, described, args, text, attributes, cause, context, hides_context = item
        kind, args = self.build_class(described), list(map(part, args))
        cause, context = part(cause), part(context)
        attributes = self.error_attributes({name: part(value) for name, value in attributes})
        if number not in self._borrowed:
            error = exceptions.rebuild(kind, args, text, attributes)
            if isinstance(cause, BaseException):
                error.__cause__ = cause
            if isinstance(context, BaseException):
                error.__context__ = context
            error.__suppress_context__ = hides_context is True
            vars(error)["_from_subject"] = True
            self.adopt(error, number)
        known = self._borrowed[number]
        if not isinstance(known, BaseException):
            raise ProtocolError("it sent an exception under another's number")
        return known

    def error_attributes(self, sent: dict[str, Any]) -> dict[str, Any]:
        return sent
