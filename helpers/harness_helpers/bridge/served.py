"""The subject's end of the bridge: imports the worker's modules, and does what the check asks."""

from __future__ import annotations

import builtins
import codecs
import collections
import contextlib
import fcntl
import io
import os
import sys
import traceback
import warnings
from importlib import import_module, util
from types import ModuleType
from typing import Any

from harness_helpers.bridge import references, values
from harness_helpers.bridge.channel import CannotCross, Channel, Garbled
from harness_helpers.bridge.peer import Flatten, Peer
from harness_helpers.runner import imports, interpreter

MAX_OUTPUT = 4 << 20
"""Of each stream, for each message. Escaped as JSON, two of these still fit in one."""
_HERE = os.path.dirname(os.path.abspath(__file__))
_ABSENT = object()
_getpid, _pread, _lseek = os.getpid, os.pread, os.lseek


def resume(config: dict[str, Any], incoming: int, outgoing: int) -> int:
    for fd in (incoming, outgoing):
        os.set_inheritable(fd, False)
    Served(config, Channel(incoming, outgoing, finish_s=None)).serve()
    return 0


class _Capture:
    """Takes over a descriptor, so that C code's and children's output is caught too."""

    def __init__(self, fd: int) -> None:
        self._file = interpreter.scratch_file()
        fcntl.fcntl(self._file, fcntl.F_SETFL, os.O_APPEND)
        os.dup2(self._file, fd)
        raw = io.FileIO(fd, "w", closefd=False)
        self.stream = io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode

    def take(self) -> str:
        size = _lseek(self._file, 0, os.SEEK_END)
        if not size:
            return ""
        if size <= MAX_OUTPUT:
            data = _pread(self._file, size, 0)
        else:
            half = MAX_OUTPUT // 2
            cut = f"\n[... {size - MAX_OUTPUT} bytes cut ...]\n".encode()
            data = _pread(self._file, half, 0) + cut + _pread(self._file, half, size - half)
        os.ftruncate(self._file, 0)
        return self._decode(data)


class _Stdin(io.TextIOBase):
    """Reads whatever the check has put in its own `sys.stdin`."""

    def __init__(self, peer: Peer) -> None:
        self._peer = peer

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> str:
        return str(self._peer.ask("stdin", None, True, -1 if size is None else size))

    def readline(self, size: int = -1) -> str:  # type: ignore[override]
        return str(self._peer.ask("stdin", None, False, size))

    @property
    def buffer(self) -> io.BytesIO:
        return io.BytesIO(self.read().encode())


class Served(Peer):
    trusting = True

    def __init__(self, config: dict[str, Any], channel: Channel) -> None:
        super().__init__(channel)
        self.lends_objects = config["objects"]
        self._config = config
        self._pid = _getpid()
        self._captures: list[_Capture] = []
        self._where = ""
        self._depth = 0
        self._loop: Any = None
        self._warnings: collections.deque[object] = collections.deque(maxlen=100)
        self._patched: dict[tuple[int, str], list[object]] = {}

    def serve(self) -> None:
        self._captures = [_Capture(1), _Capture(2)]
        sys.stdout = sys.__stdout__ = self._captures[0].stream  # type: ignore[misc]
        sys.stderr = sys.__stderr__ = self._captures[1].stream  # type: ignore[misc]
        sys.stdin, sys.argv = _Stdin(self), [""]
        builtins.input = lambda *prompt: self.ask("input", None, *map(str, prompt))
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", ResourceWarning)
        warnings.showwarning = lambda message, *where, **more: self._warnings.append(message)
        interpreter.extend_path(self._config["subject_workspace"])
        with self.turn, contextlib.suppress(Garbled):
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
            # Not as they come: a warning may be given in the middle of sending a message.
            while self._warnings:
                self.ask("warn", None, self._warnings.popleft())

    def send(self, message: list[Any]) -> None:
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

    def flattens(self, value: object) -> bool:
        return not self.lends_objects

    def place(self, path: str) -> str:
        return interpreter.in_subject(path, self._config)

    def on_import(self, name: str, path: str, folders: list[str], again: bool) -> ModuleType:
        path, folders = self.place(path), [self.place(folder) for folder in folders]
        sys.path[:] = dict.fromkeys([*folders, *sys.path])
        imports.make_way([name.partition(".")[0]], folders)
        if again:
            sys.modules.pop(name, None)
        try:
            found = util.find_spec(name)
        except (ModuleNotFoundError, ValueError):
            found = None
        if found and os.path.realpath(found.origin or "") == os.path.realpath(path):
            return import_module(name)
        spec = util.spec_from_file_location(name, path)
        if spec is None or spec.loader is None:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        module = util.module_from_spec(spec)
        sys.modules.setdefault(name, module)
        spec.loader.exec_module(module)
        return module

    def on_star(self, module: ModuleType) -> list[str]:
        """What `import *` would bind, less modules and whatever could not cross."""
        public = [name for name in vars(module) if not name.startswith("_")]
        found = {name: getattr(module, name, sys) for name in getattr(module, "__all__", public)}
        return [name for name, value in found.items() if self._offers(value)]

    def _offers(self, value: object) -> bool:
        if isinstance(value, ModuleType):
            return False
        if self.lends_objects or references.is_code(value):
            return True
        encoder = values.Encoder(self)
        encoder.data_only = True
        try:
            encoder.encode(value)
        except CannotCross:
            return False
        return True

    def on_get(self, target: Any, name: str) -> Any:
        return getattr(target, name)

    on_member = on_get
    """The same, but the check takes the answer as it takes a call's."""

    def on_fields(self, target: Any) -> list[tuple[str, object, dict[str, object]]]:
        import dataclasses

        if not dataclasses.is_dataclass(target):
            raise AttributeError("__dataclass_fields__")
        names = ("default", "default_factory", "init", "repr", "hash", "compare", "metadata")
        found = []
        for field in dataclasses.fields(target):
            options = {name: getattr(field, name) for name in names}
            given = {name: v for name, v in options.items() if v is not dataclasses.MISSING}
            found.append((field.name, field.type, given))
        return found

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
        return Flatten(target) if values.plain_tag(target) else NotImplemented

    def on_await(self, target: Any) -> Any:
        import asyncio

        async def wait() -> Any:
            return await target

        self._loop = self._loop or asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)
        return self._loop.run_until_complete(wait())
