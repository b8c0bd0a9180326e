"""Failing late: a line of a test module that cannot cross costs only the tests that use it."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable
from typing import Any

from harness_helpers.bridge import proxies

__tracebackhide__ = True
_REASON, _REFUSE = "_harness_reason", "_harness_refuse"


class Placeholder(type):
    """Stands for a value or a class that could not cross. Any use of it is refused."""

    def __new__(cls, name: str, bases: tuple[type, ...], space: Any, **options: Any) -> Any:
        if _REASON in space:
            return type.__new__(cls, name, bases, space)
        base = next(base for base in bases if isinstance(base, Placeholder))
        return subclass(name, bases, space, base)

    def __getattr__(cls, name: str) -> Any:
        # A runner looks for its own marks on everything in a module.
        if name.startswith(("_", "pytest")):
            raise AttributeError(name)
        return use(cls)

    def __call__(cls, *args: Any, **named: Any) -> Any:
        stand_in = use(cls)
        return failing_test(args[0], stand_in) if args and is_test(args[0]) else stand_in

    def __getitem__(cls, key: object) -> Any:
        return use(cls)


def _refuse(placeholder: type, *args: object) -> Any:
    return vars(placeholder)[_REFUSE](reason(placeholder), may_wait=False)


_KEPT = ("__call__", "__getitem__", "__repr__", "__hash__", "__get__", "__set__", "__delete__")
for _name in {*proxies.SPECIALS, "__instancecheck__", "__setattr__"} - {*_KEPT, "__set_name__"}:
    setattr(Placeholder, _name, _refuse)


def make(what: str, refuse: Callable[..., Any]) -> Any:
    """A placeholder. Using it calls `refuse`, which raises, or else gives another placeholder."""
    return Placeholder("CannotCross", (), {_REASON: what, _REFUSE: refuse})


def reason(placeholder: type) -> str:
    return str(vars(placeholder)[_REASON])


def use(placeholder: type) -> Any:
    return vars(placeholder)[_REFUSE](reason(placeholder), may_wait=True)


def is_test_class(name: str, bases: tuple[type, ...], space: Any) -> bool:
    case = getattr(sys.modules.get("unittest"), "TestCase", None)
    names = [*space, *(name for base in bases for kind in base.__mro__ for name in vars(kind))]
    has_tests = any(str(name).startswith("test") for name in names)
    return any(case in base.__mro__ for base in bases) or (name.startswith("Test") and has_tests)


def is_test(value: Any) -> bool:
    """Whether a runner would collect this function or class."""
    if type(value) is types.FunctionType:
        # A script's own function of such a name is no test, unless it is a method.
        is_collected = value.__module__ != "__main__" or "." in value.__qualname__
        is_collected = is_collected and value.__name__.startswith("test")
    elif issubclass(type(value), type) and not isinstance(value, (proxies.Mirror, Placeholder)):
        is_collected = is_test_class(value.__name__, value.__bases__, vars(value))
    else:
        return False
    return is_collected and "<locals>" not in value.__qualname__


def failing_test(test: Any, placeholder: type) -> Any:
    """What takes the place of a test that cannot run, so that it fails and does not vanish."""

    def fail(*args: object, **named: object) -> None:
        _refuse(placeholder)

    if isinstance(test, type):
        for name in ("test_that_it_can_run", *dir(test)):
            if name.startswith("test") and callable(getattr(test, name, fail)):
                setattr(test, name, failing_test(getattr(test, name, None), placeholder))
        return test
    return functools.wraps(test)(fail) if type(test) is types.FunctionType else fail


def subclass(name: str, bases: tuple[type, ...], space: Any, placeholder: type) -> Any:
    """What a `class` statement gives when its bases cannot be had."""
    own = tuple(base for base in bases if not isinstance(base, (proxies.Mirror, Placeholder)))
    if name.startswith("Test") or is_test_class(name, own, space):
        space.pop("__orig_bases__", None)
        made = types.new_class(name, own, {}, lambda fresh: fresh.update(space))
        return failing_test(made, placeholder)
    made = use(placeholder)
    if "__classcell__" in space:
        space["__classcell__"].cell_contents = made
    return made
