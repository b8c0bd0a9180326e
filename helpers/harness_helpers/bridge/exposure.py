"""How far the subject may reach into an object that the check passed it: an allow-list.

An attribute can be read if the check's own code defined it, or if it is in the table below. Nothing
else can, so a function gives no globals, a generator no frame, and a module or logger no files.
"""

from __future__ import annotations

import sys
import types
from typing import Any

from harness_helpers.runner.imports import Files

_STREAM = (
    "read read1 readinto readline readlines peek write writelines flush seek tell truncate close "
    "closed getvalue readable writable seekable isatty name mode encoding buffer"
)
# By the name of a class, which may be a base of the object's.
_SAFE = {
    "_io._IOBase": _STREAM,
    "builtins.generator": "send throw close",
    "builtins.coroutine": "close",
    "builtins.list": "append clear copy count extend index insert pop remove reverse sort",
    "builtins.dict": "clear copy get items keys pop popitem setdefault update values",
    "builtins.set": "add clear copy discard pop remove update union intersection difference",
    "collections.abc.Mapping": "get items keys values",
    "collections.abc.MutableMapping": "clear pop popitem setdefault update",
    "collections.abc.Sequence": "count index",
    "collections.abc.MutableSequence": "append clear extend insert pop remove reverse",
    "enum.Enum": "name value",
    "re.Pattern": "match fullmatch search findall finditer split pattern flags groups",
    "re.Match": "group groups groupdict start end span string",
    "random.Random": "random randint randrange choice choices sample shuffle uniform gauss seed "
    "getrandbits",
    "queue.Queue": "put get put_nowait get_nowait empty full qsize task_done",
    "threading.Event": "set clear is_set wait",
    "_thread.lock": "acquire release locked",
    "logging.Logger": "debug info warning error exception critical log name level",
}
_RECORDS = ("types.SimpleNamespace", "argparse.Namespace")
_MOCKS = ("unittest.mock", "mock.mock")


def _full_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"


class Exposure:
    def __init__(self, files: Files) -> None:
        self._files = files

    def is_own(self, kind: type) -> bool:
        module = sys.modules.get(kind.__module__)
        path = vars(module).get("__file__") if module else None
        return isinstance(path, str) and self._files.is_own(path)

    def shows(self, target: Any) -> bool:
        """Whether its repr is for the subject to see. A partial's, say, lists bound arguments."""
        kind = type(target)
        return self.is_own(kind) or _full_name(kind) in _RECORDS

    def may_read(self, target: Any, name: str) -> bool:
        if name in ("__name__", "__qualname__", "__doc__"):
            return callable(target) and name != "__doc__"
        if name.startswith("_") or type(target) is types.ModuleType:
            return False
        is_class = issubclass(type(target), type)
        kind = target if is_class else type(target)
        # A metaclass's methods, such as mro, would hand over the bases, and those may open files.
        if is_class and hasattr(type(target), name):
            return False
        if not is_class and any(base.__module__ in _MOCKS for base in kind.__mro__):
            return self._mock_offers(target, name)
        if not is_class and self._is_safe(kind, name):
            return True
        home = next((base for base in kind.__mro__ if name in vars(base)), kind)
        return self.is_own(home) or (home is kind and _full_name(kind) in _RECORDS)

    def may_write(self, target: Any, name: str) -> bool:
        kind = type(target)
        if name.startswith("_") or issubclass(kind, type) or self._is_safe(kind, name):
            return False
        # A method that the subject replaced would answer the check's later questions.
        return self.may_read(target, name) and not callable(getattr(kind, name, None))

    def _is_safe(self, kind: type, name: str) -> bool:
        return any(name in _SAFE.get(_full_name(base), "").split() for base in kind.__mro__)

    def _mock_offers(self, mock: Any, name: str) -> bool:
        """What a mock stands in for, and not its own records, settings or assertions."""
        if name == "method_calls" or any(name in vars(base) for base in type(mock).__mro__[1:]):
            return False
        wrapped = vars(mock).get("_mock_wraps")
        return wrapped is None or self.may_read(wrapped, name)
