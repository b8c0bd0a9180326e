"""How far the subject may reach into an object that the check passed it: an allow-list.

An attribute can be read, and a function called, if the check's own code defined it, or if it is
in the table below. Nothing else can, so a function gives no globals, a generator no frame, and a
module or a logger no files.
"""

from __future__ import annotations

import sys
import types
from collections.abc import Callable
from typing import Any

from harness_helpers.bridge import plain, proxies

_STREAM = (
    "read read1 readinto readline readlines peek write writelines flush seek tell truncate close "
    "closed getvalue readable writable seekable isatty name mode encoding errors newlines buffer"
)
# Each key is the name of a class, which may be a base of the object's.
_SAFE = {
    "_io._IOBase": _STREAM,
    "builtins.generator": "send throw close",
    "builtins.async_generator": "asend athrow aclose",
    "builtins.coroutine": "close",
    "builtins.list": "append clear copy count extend index insert pop remove reverse sort",
    "builtins.dict": "clear copy get items keys pop popitem setdefault update values",
    "builtins.set": "add clear copy discard pop remove update union intersection difference",
    "collections.deque": "append appendleft clear extend extendleft pop popleft rotate maxlen",
    "collections.OrderedDict": "move_to_end",
    "collections.Counter": "most_common elements subtract total",
    "collections.abc.Mapping": "get items keys values",
    "collections.abc.MutableMapping": "clear pop popitem setdefault update",
    "collections.abc.Sequence": "count index",
    "collections.abc.MutableSequence": "append clear extend insert pop remove reverse",
    "enum.Enum": "name value",
    "re.Match": "group groups groupdict start end span string lastindex lastgroup pos endpos",
    "random.Random": "random randint randrange choice choices sample shuffle uniform gauss seed "
    "getrandbits getstate setstate normalvariate expovariate triangular randbytes",
    "queue.Queue": "put get put_nowait get_nowait empty full qsize task_done",
    "threading.Event": "set clear is_set wait",
    "threading.Condition": "acquire release wait wait_for notify notify_all",
    "_thread.lock": "acquire release locked",
    "_thread.RLock": "acquire release",
    "logging.Logger": "debug info warning error exception critical log name level",
    "unittest.case.TestCase": "fail assertEqual assertTrue assertFalse",
}
_RECORDS = ("types.SimpleNamespace", "argparse.Namespace")
_MOCKS = ("unittest.mock", "mock.mock")
# The constructors of classes from these modules only make data.
_HARMLESS_BASES = ("builtins", "abc", "typing", "enum", "collections", "collections.abc")
_NAMES = ("__name__", "__qualname__", "__doc__", "__module__")
_OF_NAMED_TUPLES = ("_fields", "_asdict", "_replace", "_make")
METHODS = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)


def _full_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"


def is_any(value: object) -> bool:
    """Whether this is `mock.ANY`, which equals everything."""
    return type(value).__module__ in _MOCKS and type(value).__name__ == "_ANY"


def as_mock(value: Any) -> Any:
    """The mock that `value` is, or that stands behind it after `autospec`. Otherwise None."""
    if type(value) is types.FunctionType:
        value = vars(value).get("mock")
    is_mock = any(base.__module__ in _MOCKS for base in type(value).__mro__)
    return value if is_mock and not is_any(value) else None


class Exposure:
    """Decides which attributes of the check's objects the subject may read, write and call."""

    def __init__(self, is_own_file: Callable[[str], bool]) -> None:
        self.is_own_file = is_own_file

    def is_own_module(self, name: object) -> bool:
        module = sys.modules.get(str(name))
        path = vars(module).get("__file__") if module is not None else None
        return name == "__main__" or (isinstance(path, str) and self.is_own_file(path))

    def is_own(self, kind: type) -> bool:
        return self.is_own_module(kind.__module__)

    def is_own_frame(self, frame: types.FrameType) -> bool:
        name, path = frame.f_globals.get("__name__"), frame.f_code.co_filename
        return name == "__main__" or (not path.startswith("<") and self.is_own_file(path))

    def shows(self, target: Any, name: str) -> bool:
        """Whether its text is for the subject to see. A partial's, say, lists bound arguments."""
        kind = type(target)
        method = proxies.look_up(kind, name)
        if type(method) is types.FunctionType and self.is_own_file(method.__code__.co_filename):
            return True
        # The text that is generated for a record has its private fields too.
        is_record = any(_full_name(base) in _RECORDS for base in kind.__mro__)
        fields = vars(target) if is_record else getattr(kind, "__dataclass_fields__", ())
        if any(field.startswith("_") for field in fields):
            return False
        return self.is_own(kind) or _full_name(kind) in _RECORDS or kind is types.FunctionType

    def may_call(self, target: Any) -> bool:
        """Whether a call runs the check's own code, and not a library's with the check's rights."""
        kind = type(target)
        if as_mock(target) is not None:
            return True
        if kind is types.FunctionType:
            path = target.__code__.co_filename
            # Generated code, such as a dataclass's `__init__`, has no file.
            is_generated = path.startswith("<") and not path.startswith("<frozen")
            is_of_mock = target.__module__ in _MOCKS and target.__qualname__.startswith(
                "mock_open."
            )
            if self.is_own_file(path) or is_generated or is_of_mock:
                return True
        elif kind in METHODS:
            holder, name = target.__self__, target.__name__
            is_special = name in proxies.SPECIALS and not callable(holder)
            if (is_special and type(holder) not in plain.TAGS) or self.may_read(holder, name):
                return True
            is_container = plain.TAGS.get(type(holder)) in plain.MUTABLE
            return is_container or self.may_call(getattr(target, "__func__", None))
        elif issubclass(kind, type):
            return issubclass(target, BaseException) or self._constructs_itself(target)
        elif _full_name(kind) == "functools.partial":
            return self.may_call(target.func)
        elif self.is_own(kind):
            return self.may_call(proxies.look_up(kind, "__call__"))
        # A library's decorator, such as lru_cache, passes the call on to what it wraps.
        wrapped = getattr(target, "__dict__", {}).get("__wrapped__")
        return wrapped is not None and self.may_call(wrapped)

    def _constructs_itself(self, kind: type) -> bool:
        home = next(base for base in kind.__mro__ if {"__init__", "__new__"} & set(vars(base)))
        return self.is_own(kind) and (self.is_own(home) or home.__module__ in _HARMLESS_BASES)

    def may_read(self, target: Any, name: str) -> bool:
        if name in _NAMES:
            return callable(target)
        is_class = issubclass(type(target), type)
        kind = target if is_class else type(target)
        if name in _OF_NAMED_TUPLES and issubclass(kind, tuple):
            return True
        if name in ("__members__", "__match_args__"):
            return is_class and self.is_own(kind)
        if name.startswith("_") or kind is types.ModuleType:
            return False
        # A metaclass's methods, such as mro, would hand over the bases, and those may open files.
        if is_class and hasattr(type(target), name):
            return False
        if as_mock(target) is not None:
            return self._mock_offers(as_mock(target), name)
        if not is_class and self._is_safe(kind, name):
            return True
        if kind is types.FunctionType:
            return not is_class
        home = next((base for base in kind.__mro__ if name in vars(base)), kind)
        return self.is_own(home) or (home is kind and _full_name(kind) in _RECORDS)

    def may_write(self, target: Any, name: str) -> bool:
        kind = type(target)
        if name.startswith("_") or issubclass(kind, type) or self._is_safe(kind, name):
            return False
        # A method that the subject replaced would answer the check's later questions.
        found = proxies.look_up(kind, name)
        is_own_method = callable(found) and not isinstance(found, proxies.Proxy)
        return self.may_read(target, name) and not is_own_method

    def _is_safe(self, kind: type, name: str) -> bool:
        return any(name in _SAFE.get(_full_name(base), "").split() for base in kind.__mro__)

    def _mock_offers(self, mock: Any, name: str) -> bool:
        """What a mock stands in for, and not its own records, settings or assertions."""
        if name in ("method_calls", "mock"):
            return False
        if any(name in vars(base) for base in type(mock).__mro__[1:]):
            return False
        wrapped = vars(mock).get("_mock_wraps")
        return wrapped is None or self.may_read(wrapped, name)
