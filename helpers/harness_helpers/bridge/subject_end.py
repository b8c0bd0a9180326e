"""The subject's end of the bridge, which does whatever the check asks."""

from __future__ import annotations

import builtins
import collections
import contextlib
import functools
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Mapping, Set
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from harness_helpers.bridge import (
    exceptions,
    library,
    plain,
    proxies,
    signatures,
    streams,
    subclasses,
)
from harness_helpers.bridge.channel import CannotCross, Channel, ProtocolError
from harness_helpers.bridge.peer import AsPlain, Peer
from harness_helpers.bridge.references import References
from harness_helpers.bridge.values import Decoder

_HERE = os.path.dirname(os.path.abspath(__file__))
_ABSENT = object()
_READABLE = ("__name__", "__qualname__", "__doc__", "__module__", "__members__", "__match_args__")
_getpid = os.getpid


class Workspace(NamedTuple):
    """What the runner knows about the subject's clone."""

    place: Callable[[str], str]
    """Turns a path of the check's clone into the subject's."""
    load: Callable[..., ModuleType]


class SubjectObjects(References):
    """The subject's tables. It trusts the check, so it imports whatever the check names."""

    def __init__(self, owner: Peer, has_objects: bool, place: Callable[[str], str]) -> None:
        super().__init__(owner)
        self._has_objects, self._place = has_objects, place
        self._rebuilt: dict[int, object] = {}

    def path(self, text: str) -> object:
        return Path(self._place(text))

    def flattens(self, kind: type) -> bool:
        return not (self._has_objects or proxies.has(kind, "__call__"))

    def standard_names(self, kind: type) -> list[tuple[str, str]]:
        return [(str(base.__module__), base.__name__) for base in kind.__mro__[:-1]]

    def standard_class(self, module: str, name: str) -> Any:
        try:
            return library.find(module, name)
        except (ImportError, AttributeError):
            return None

    def context_of(self, error: BaseException) -> BaseException | None:
        return error.__context__ if error.__cause__ is None else None

    def real_error_class(self, name: str) -> Any:
        return self.standard_class(*name.split(":"))

    def build_class(self, item: Any) -> Any:
        kind = super().build_class(item)
        # A library's exception, raised here, goes back as the class that the check passed in.
        if item[0] == "error class" and item[2] and not exceptions.built_in(item[2]):
            self.adopt(kind, item[1])
        return kind

    def build(self, item: list[Any], decoder: Decoder, depth: int) -> Any:
        if item[0] != "library":
            return super().build(item, decoder, depth)
        number, recipe = item[1], decoder.each(item[2:], depth)
        if number in self._rebuilt:
            return self._rebuilt[number]
        try:
            made = library.rebuild(*recipe)
        except Exception as error:
            raise CannotCross(f"a library's object that gave {error!r} in the subject") from None
        if number is not None:
            self._origins[id(made)] = number, made
            self._rebuilt[number] = made
        return made


def _local_attributes(stand_in: object) -> dict[str, Any]:
    """The real `__dict__` of a stand-in, which its mirror's own `__dict__` hides."""
    return vars(proxies.Proxy)["__dict__"].__get__(stand_in)  # type: ignore[no-any-return]


class _Attributes(dict):  # type: ignore[type-arg]
    """The `__dict__` of one of the check's objects. Writing to it sets the attribute."""

    def __init__(self, stand_in: object) -> None:
        super().__init__(proxies.owner_of(stand_in).ask("vars", stand_in))
        super().update(_local_attributes(stand_in))
        self._stand_in = stand_in

    def __setitem__(self, name: str, value: object) -> None:
        setattr(self._stand_in, name, value)
        super().__setitem__(name, value)

    def __delitem__(self, name: str) -> None:
        super().__delitem__(name)
        delattr(self._stand_in, name)

    def setdefault(self, name: str, value: object = None) -> Any:
        if name not in self:
            self[name] = value
        return self[name]

    def update(self, *given: Any, **named: Any) -> None:
        for name, value in dict(*given, **named).items():
            self[name] = value


class SubjectEnd(Peer):
    """Serves one of the check's processes, and carries output and warnings to it."""

    def __init__(self, channel: Channel, has_objects: bool, workspace: Workspace) -> None:
        references = SubjectObjects(self, has_objects, workspace.place)
        super().__init__(channel, references, first_number=1)
        self.on_import = workspace.load
        self._pid = _getpid()
        self._captures: list[streams.Capture] = []
        self._where = ""
        self._depth = 0
        self._loop: Any = None
        self._warnings: collections.deque[object] = collections.deque(maxlen=100)
        self._patched: dict[tuple[int, str], list[object]] = {}

    def serve(self, scratch_file: Callable[[], int]) -> None:
        self._captures = [streams.Capture(fd, scratch_file()) for fd in (1, 2)]
        sys.stdout = sys.__stdout__ = self._captures[0].stream  # type: ignore[misc]
        sys.stderr = sys.__stderr__ = self._captures[1].stream  # type: ignore[misc]
        sys.stdin, sys.argv = streams.Stdin(self), [""]
        builtins.input = lambda *prompt: self.ask("input", None, *map(str, prompt))
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", ResourceWarning)
        warnings.showwarning = lambda message, *where, **more: self._warnings.append(message)
        with self.turn, contextlib.suppress(ProtocolError):
            self.channel.send("hello")  # type: ignore[arg-type]
            while True:
                self.answer(self.receive())

    def perform(self, handler: Any, args: list[Any]) -> Any:
        if self._depth:
            return handler(*args)
        # While the check waits, any of the worker's threads may call back.
        self._depth += 1
        self.turn.release()
        try:
            return handler(*args)
        finally:
            if _getpid() != self._pid:
                os._exit(0)
            self.turn.acquire()
            self._depth -= 1
            # Warnings wait until now, since one may be given in the middle of sending a message.
            while self._warnings:
                self.ask("warn", None, self._warnings.popleft())

    def transmit(self, message: list[Any]) -> None:
        where, self._where = self._where, ""
        self.channel.send([*message, *(capture.take() for capture in self._captures), where])

    def failure(self, error: BaseException) -> tuple[str, Any]:
        places = [
            f"{frame.f_code.co_filename}:{line} in {frame.f_code.co_name}"
            for frame, line in traceback.walk_tb(error.__traceback__)
            if not frame.f_code.co_filename.startswith((_HERE, "<frozen "))
        ]
        self._where = "\n".join(places[-20:])
        return super().failure(error)

    def attribute(self, stand_in: object, name: str, caller: FrameType) -> Any:
        is_function = self.references.flavour_of(type(stand_in)) == "function"
        shape = self.references.shapes.get(id(stand_in))
        # The check lends no class of a library's, but code may look into `type(argument)`.
        if shape and (shape.module, shape.qualname) in shape.standard:
            return getattr(library.find(shape.module, shape.qualname), name)
        if shape and shape.module == "builtins":
            return getattr(object, name)
        if name == "__dict__":
            return _Attributes(stand_in)
        if is_function and name in ("__globals__", "__closure__"):
            return {} if name == "__globals__" else None
        if name == "__signature__" or (is_function and name in signatures.FUNCTION_PARTS):
            described = self.ask("signature", stand_in) if callable(stand_in) else None
            if described is None:
                raise AttributeError(name)
            is_whole = name == "__signature__"
            return (
                signatures.build(described)
                if is_whole
                else getattr(signatures.stub(described), name)
            )
        if name == "readinto":
            return functools.partial(streams.read_into, self.ask("get", stand_in, name))
        if name == "__init__":
            return object.__init__
        if proxies.is_dunder(name) and name not in (*_READABLE, "__dataclass_fields__"):
            raise AttributeError(name)
        return super().attribute(stand_in, name, caller)

    def assign(self, stand_in: object, name: str, value: object) -> None:
        # Decorators set a function's private attributes, even those that it already has.
        is_function = self.references.flavour_of(type(stand_in)) == "function"
        if (is_function and name.startswith("_")) or not self.ask("set", stand_in, name, value):
            if isinstance(stand_in, proxies.Proxy):
                _local_attributes(stand_in)[name] = value
            else:
                type.__setattr__(stand_in, name, value)

    def delete(self, stand_in: object, name: str) -> None:
        if isinstance(stand_in, proxies.Proxy) and name in _local_attributes(stand_in):
            del _local_attributes(stand_in)[name]
        else:
            super().delete(stand_in, name)

    def on_star(self, module: ModuleType) -> list[str]:
        """The names that `import *` would bind, less those of modules."""
        public = [name for name in vars(module) if not name.startswith("_")]
        names = getattr(module, "__all__", public)
        return [name for name in names if not isinstance(getattr(module, name, sys), ModuleType)]

    def on_get(self, target: Any, name: str) -> Any:
        return getattr(target, name)

    on_member = on_get
    """This gets an attribute too, but the check takes the answer as it takes a call's."""

    def on_set(self, target: Any, name: str, value: object) -> None:
        if isinstance(target, (type, ModuleType)):
            earlier = vars(target).get(name, _ABSENT)
            self._patched.setdefault((id(target), name), []).append(earlier)
        setattr(target, name, value)

    def on_delete(self, target: Any, name: str) -> None:
        # mock.patch cannot see a stand-in's __dict__, so it undoes a patch by deleting it.
        earlier = (self._patched.get((id(target), name)) or [_ABSENT]).pop()
        if earlier is _ABSENT:
            delattr(target, name)
        else:
            setattr(target, name, earlier)

    def on_dir(self, target: Any) -> list[str]:
        return dir(target)

    def on_plain(self, target: Any) -> Any:
        """The plain data that an object's class would compare it as."""
        if plain.tag_of(type(target)):
            return AsPlain(target)
        if isinstance(target, Mapping):
            return dict(target.items())
        return set(target) if isinstance(target, Set) else NotImplemented

    def on_signature(self, target: Any) -> object:
        return signatures.describe(target, withholds=False)

    def on_subclass(self, nothing: None, *parts: Any) -> type:
        return subclasses.make(*parts)

    def on_super(self, kind: type, instance: object, name: str) -> Any:
        return getattr(super(kind, instance), name)

    def on_await(self, target: Any) -> Any:
        import asyncio

        async def wait() -> Any:
            return await target

        self._loop = self._loop or asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)
        return self._loop.run_until_complete(wait())
