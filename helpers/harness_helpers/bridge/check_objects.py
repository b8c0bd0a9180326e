"""The check's rules for the objects that it lends, and for those that it borrows."""

from __future__ import annotations

import collections.abc
import enum
import io
import os
import types
from collections.abc import Callable
from pathlib import PosixPath, PurePosixPath
from typing import Any

from harness_helpers.bridge import exceptions, failures, placeholders, plain, proxies
from harness_helpers.bridge.channel import CannotCross
from harness_helpers.bridge.exposure import Exposure, as_mock
from harness_helpers.bridge.library import Libraries
from harness_helpers.bridge.references import References
from harness_helpers.bridge.values import Decoder, Encoder

# `isinstance` may take one of the worker's objects for one of these.
_STANDARD = {
    (kind.__module__, kind.__name__): kind
    for kind in (
        *(kind for kind, tag in plain.TAGS.items() if tag in plain.CHANGEABLE),
        *(getattr(collections.abc, f"Mutable{name}") for name in ("Mapping", "Sequence", "Set")),
        *(collections.abc.Mapping, collections.abc.Sequence, collections.abc.Set, enum.Enum),
        *(io.StringIO, io.BytesIO, io.TextIOBase, io.BufferedIOBase, io.RawIOBase, io.IOBase),
    )
}
WITHOUT_OBJECTS = "without `objects = true`,"


class _SubjectPath(PurePosixPath):
    """A `Path` from the subject. It is only a name, since the check's files are other files."""

    __class__ = property(lambda self: PosixPath)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and hasattr(PosixPath, name):
            proxies.owner_of(self).refuse(f"{name} of a path that the subject gave")
        raise AttributeError(name)

    def __reduce__(self) -> Any:
        return type(self), (str(self),)


class CheckObjects(References):
    """The check's tables, with `objects = true`."""

    def __init__(
        self,
        owner: exceptions.ErrorOwner,
        exposure: Exposure,
        hold_back: Callable[[BaseException], None],
    ) -> None:
        super().__init__(owner)
        self._exposure, self._libraries, self._hold_back = exposure, Libraries(exposure), hold_back
        self._path_class = type("PosixPath", (_SubjectPath,), {proxies.OWNER: owner})
        self.may_exit = True
        """Whether the subject may raise a real SystemExit."""

    def is_opaque(self, stand_in: object) -> bool:
        """Whether a test may only hold this object, call it, iterate over it and hand it back."""
        return False

    def path(self, text: str) -> object:
        return self._path_class(text)

    def may_lend(self, value: object) -> bool:
        return not callable(value) or self._exposure.may_call(value) or self._is_returned(value)

    def _is_returned(self, value: object) -> bool:
        """Whether this is a library's, of which the subject has its own, and may come back."""
        return self._libraries.is_harmless(value) and self._libraries.recipe(value) is not None

    def flattens(self, kind: type) -> bool:
        return not (plain.tag_of(kind) in plain.CHANGEABLE and self._exposure.is_own(kind))

    def flavour(self, kind: type) -> str:
        is_mock = any(base.__name__ == "NonCallableMock" for base in kind.__mro__)
        return "mock" if is_mock else super().flavour(kind)

    def standard_names(self, kind: type) -> list[tuple[str, str]]:
        if kind is types.FunctionType:
            return [("types", "FunctionType")]
        bases = [base for base in kind.__mro__[:-1] if base.__module__ not in ("abc", "typing")]
        return list(filter(None, map(self._libraries.name_of, bases)))

    def standard_class(self, module: str, name: str) -> type | None:
        return _STANDARD.get((module, name)) or self._libraries.record_class(module, name)

    def real_error_class(self, name: str) -> type | None:
        kind = exceptions.built_in(name) or self._libraries.error_class(name)
        if kind is None or kind.__name__ in exceptions.SILENT:
            return None
        return kind if self.may_exit or kind is not SystemExit else None

    def error_name(self, kind: type) -> str | None:
        return exceptions.name_of(kind) if self._libraries.name_of(kind) else None

    def describe(self, value: Any, encoder: Encoder, depth: int) -> Any:
        if self.is_borrowed(value):
            return super().describe(value, encoder, depth)
        if type(value) is placeholders.Placeholder:
            raise CannotCross(placeholders.reason(value))
        if value is os.environ:
            # A change to it would reach each program that the check starts.
            return encoder.encode(types.MappingProxyType(dict(value)), depth)
        is_raised = issubclass(type(value), BaseException) and value.__traceback__ is not None
        if is_raised and failures.is_failure(value):
            self._hold_back(value)
            value = failures.blank(value)
        is_path = plain.tag_of(type(value)) == "path"
        recipe = None if is_path or as_mock(value) is not None else self._libraries.recipe(value)
        if recipe is None:
            return super().describe(value, encoder, depth)
        number = self.lend(value) if self._libraries.is_harmless(value) else None
        return ["library", number, *encoder.each(recipe, depth)]


class OpaqueObjects(CheckObjects):
    """The check's tables without `objects`: no call's result has a method to judge by."""

    freezes_results = True

    def __init__(
        self,
        owner: exceptions.ErrorOwner,
        exposure: Exposure,
        hold_back: Callable[[BaseException], None],
    ) -> None:
        super().__init__(owner, exposure, hold_back)
        self._opaque: set[int] = set()

    def is_opaque(self, stand_in: object) -> bool:
        return id(stand_in) in self._opaque

    def checked_shape(self, shape: proxies.Shape) -> proxies.Shape:
        shape = super().checked_shape(shape)
        # An instance of a plain type's subclass acts as that plain type.
        kept = [name for name in shape.specials if name in proxies.TEXTS or not shape.derived_from]
        return shape._replace(specials=tuple(kept), overrides=())

    def error_attributes(self, sent: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in sent.items() if not callable(value)}

    def build(self, item: list[Any], decoder: Decoder, depth: int) -> Any:
        is_new = item[1] not in self._borrowed
        built = super().build(item, decoder, depth)
        if item[0] not in ("object", "class"):
            return built
        kind, is_named = type(built), decoder.operation in ("get", "import")
        is_code = callable(built) or self.flavour_of(kind) == "module"
        if issubclass(kind, tuple) and any(map(callable, tuple.__iter__(built))):
            # With `bool` in a field named startswith, `result.startswith(expected)` would be true.
            raise CannotCross(f"a named tuple that holds a callable, {WITHOUT_OBJECTS}")
        if is_new and item[0] == "object" and not (is_named and is_code):
            self._opaque.add(id(built))
        if not is_named and not self.is_opaque(built):
            what = f"the class {built.__name__}" if item[0] == "class" else f"a {kind.__name__}"
            raise CannotCross(f"{what} as a result, {WITHOUT_OBJECTS}")
        return built
