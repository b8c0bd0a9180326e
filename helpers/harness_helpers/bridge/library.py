"""A library's functions, classes and values, when a test passes them in.

The subject gets its own, so `open` opens files with the subject's rights. The check sends a name
to import, or the recipe that `copy` would use. Neither ever travels towards the check.
"""

from __future__ import annotations

import copyreg
import enum
import functools
import numbers
import os
import sys
import types
from importlib import import_module
from typing import Any

from harness_helpers.bridge import exceptions, exposure, failures, plain, proxies, source

# What these define reports to the runner, so it means nothing in another process.
_RUNNERS = ("_pytest", "pytest", "unittest", "mock", "harness_helpers")
_DEBUGGERS = ("bdb", "pdb", "doctest")
_STANDARD_FOLDER = os.path.dirname(os.__file__)
_NAMED = (
    *(type, types.FunctionType, types.BuiltinFunctionType, types.MethodDescriptorType),
    *(types.WrapperDescriptorType, types.ClassMethodDescriptorType),
)
_PURE_MODULES = ("math", "_operator", "collections.abc", "numbers")
_PURE_BUILT_INS = "abs all any bin chr divmod hex id len max min ord pow repr round sorted sum"


def find(module: str, qualname: str) -> Any:
    """The subject's own object of this name."""
    return functools.reduce(getattr, filter(None, qualname.split(".")), import_module(module))


def rebuild(make: Any, args: tuple[Any, ...], state: Any = None) -> Any:
    """The subject's own object, made by a recipe. With no `make`, `args` are a name."""
    made = (make or find)(*args)
    if state is not None and hasattr(made, "__setstate__"):
        made.__setstate__(state)
    elif state is not None:
        for part in state if type(state) is tuple else [state]:
            for name, value in (part or {}).items():
                object.__setattr__(made, name, value)
    return made


class Libraries:
    """The check's knowledge of what belongs to a library."""

    def __init__(self, own: exposure.Exposure) -> None:
        self._own = own

    def has_module(self, name: object) -> bool:
        is_runner = str(name).partition(".")[0] in _RUNNERS
        return name in sys.modules and not is_runner and not self._own.is_own_module(name)

    def name_of(self, value: Any) -> tuple[str, str] | None:
        """The module and the qualified name by which the subject can import `value`."""
        if type(value) is types.ModuleType:
            return (value.__name__, "") if self.has_module(value.__name__) else None
        if not issubclass(type(value), _NAMED):
            return None
        is_class = issubclass(type(value), type)
        module = getattr(
            value if is_class else getattr(value, "__objclass__", value), "__module__", ""
        )
        if not self.has_module(module):
            return None
        # A test may have patched the name of a built-in function, which then finds the patch.
        is_built_in = type(value) is types.BuiltinFunctionType
        try:
            if is_built_in or find(module, value.__qualname__) is value:
                return module, value.__qualname__
        except AttributeError:
            pass
        return None

    def recipe(self, value: Any) -> tuple[Any, ...] | None:
        """How to make a library's callable or immutable value anew: `rebuild`'s arguments."""
        kind, name = type(value), self.name_of(value)
        if name is not None:
            return None, name
        if exposure.is_any(value):
            return None, ("unittest.mock", "ANY")
        if kind is property:
            return property, (value.fget, value.fset, value.fdel, value.__doc__)
        if kind in (staticmethod, classmethod):
            return kind, (value.__func__,)
        if issubclass(kind, (type, BaseException, types.FunctionType)):
            return None
        if not self.has_module(kind.__module__) or self._own.may_call(value):
            return None
        if kind in exposure.METHODS:
            holder = value.__self__
            is_copied = self.name_of(holder) or _is_value(holder)
            return (getattr, (holder, value.__name__)) if is_copied else None
        if not (callable(value) or _is_value(value) or kind.__module__ == "typing"):
            return None
        try:
            reduce = copyreg.dispatch_table.get(kind)
            found = reduce(value) if reduce else value.__reduce_ex__(2)
        except Exception:
            return None
        if isinstance(found, str):
            module = getattr(value, "__module__", kind.__module__)
            return (None, (module, found)) if self.has_module(module) else None
        return found[:3] if all(extra is None for extra in found[3:]) else None

    def _loaded_class(self, module: str, name: str) -> type | None:
        """A public class of a library that the check has already imported."""
        is_usable = self.has_module(module) and not name.startswith("_")
        kind: Any = vars(sys.modules[module]).get(name) if is_usable else None
        # The name may be one that the module imported from a runner.
        if not issubclass(type(kind), type) or not self.has_module(kind.__module__):
            return None
        return None if kind.__module__ in _DEBUGGERS else kind

    def error_class(self, name: str) -> type | None:
        """A loaded library's class of errors, if it is standard or the running check names it.

        Any other could be an order to the library, as Hypothesis's for dropping an example is.
        """
        module, _, short = name.partition(":")
        kind = self._loaded_class(module, short)
        if kind is None or not issubclass(kind, Exception):
            return None
        try:
            if failures.steers_the_run(exceptions.rebuild(kind, [], "", {})):
                return None
        except TypeError:
            return None
        frames = filter(self._own.is_own_frame, source.stack(sys._getframe()))
        is_named = any(short in source.names(frame.f_code.co_filename) for frame in frames)
        return kind if is_named or _is_standard(kind) else None

    def record_class(self, module: str, name: str) -> type | None:
        """A standard class, such as `IPv4Address`, that `isinstance` may take an object for.

        No class of numbers is one: pytest.approx would hand the expected value to `__rsub__`.
        """
        kind = self._loaded_class(module, name)
        if kind is None or type(kind) is not type or kind.__module__ in ("builtins", "typing"):
            return None
        is_barred = issubclass(kind, (numbers.Number, BaseException, type)) or plain.tag_of(kind)
        return kind if _is_standard(kind) and not is_barred else None

    def is_harmless(self, value: Any) -> bool:
        """Whether the subject may hand `value` back as the check's own, for the check to call."""
        if type(value) is types.ModuleType or exposure.is_any(value):
            return False
        if not callable(value) or (isinstance(value, type) and issubclass(value, BaseException)):
            return True
        module, name = getattr(value, "__module__", ""), getattr(value, "__name__", "")
        is_pure = module in _PURE_MODULES and name != "call"
        return is_pure or (module == "builtins" and name in _PURE_BUILT_INS.split())


def _is_standard(kind: type) -> bool:
    path = str(vars(sys.modules[kind.__module__]).get("__file__") or _STANDARD_FOLDER)
    return path.startswith(_STANDARD_FOLDER) and "-packages/" not in path


def _is_value(value: object) -> bool:
    """Whether it is immutable by Python's convention, so that a copy is as good as the original."""
    kind = type(value)
    is_hashable = proxies.look_up(kind, "__hash__") not in (None, proxies.MISSING)
    return is_hashable and (proxies.has(kind, "__eq__") or issubclass(kind, enum.Enum))
