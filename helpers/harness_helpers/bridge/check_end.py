"""The check's end of the bridge: what a test may do with the worker's objects."""

from __future__ import annotations

import builtins
import collections
import operator
import os
import sys
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

from harness_helpers.bridge import (
    containers,
    exceptions,
    failures,
    placeholders,
    plain,
    proxies,
    signatures,
    source,
    subclasses,
)
from harness_helpers.bridge.channel import Channel
from harness_helpers.bridge.check_objects import WITHOUT_OBJECTS
from harness_helpers.bridge.check_server import CheckServer, cannot_cross

__tracebackhide__ = True
TWO_OBJECTS = (
    "warning: the check compares two of the worker's objects, so their own methods decide, and "
    "can be rigged. Compare plain data that you take from them"
)
_NAMES = ("__name__", "__qualname__", "__module__", "__doc__")
# Libraries act on other such attributes: they evaluate them, or take them for pointers.
_READABLE = (*_NAMES, "__version__", "__author__", "__all__", "__members__", "__dict__", "__init__")
# What is left without `objects`. No test would judge a result by one of these.
_OPAQUE_ATTRIBUTES = (
    *("throw", "close", "asend", "athrow", "aclose", "_fields", "_asdict", "_replace"),
    *("_is_coroutine", "_is_coroutine_marker", "__signature__"),
)
_OPAQUE_SPECIALS = (
    *("__iter__", "__aiter__", "__len__", "__length_hint__", "__hash__", "__bool__"),
    *(*proxies.LAZY, *proxies.TEXTS),
)
_OF_A_MAPPING = ("get", "items", "keys", "values")
_MOCK_ASSERTIONS = tuple(
    f"assert_{name}" for name in ("called", "awaited", "not_called", "not_awaited", "any_", "has_")
)
_KEPT_TEXTS = 16
_OF_A_FUNCTION = 1  # The flag CO_OPTIMIZED of a code object.
_DESCRIPTOR = ("__get__", "__set__", "__delete__", "__set_name__")


class InSubject(Exception):
    """Where in the subject an exception was raised, by the subject's own account."""


class CheckEnd(CheckServer):
    """The half of the check's end that makes requests, for the stand-ins that tests hold."""

    def __init__(
        self,
        config: dict[str, Any],
        is_own_file: Callable[[str], bool],
        note: Callable[[str], None],
        channel: Channel | None = None,
    ) -> None:
        super().__init__(config, is_own_file, note, channel)
        self._has_objects = config["objects"]
        self._temporary = os.environ.get("TMPDIR", "/tmp") + "/"
        self._open_requests = 0
        self._values: dict[tuple[int, str], Any] = {}
        """What each object has said that its value is, since the last call that could change it."""
        self._immutable_values: dict[int, Any] = {}
        self.texts: collections.deque[str | bytes] = collections.deque(maxlen=_KEPT_TEXTS)
        """The newest strings that the subject gave, by which to notice that the check runs one."""

    def ask(self, operation: str, *args: object) -> Any:
        with self.turn:
            # Without `objects`, a test has no operator or attribute by which to change an object.
            if self._has_objects or operation not in ("special", "get"):
                self._values.clear()
            earlier = len(self.held_back)
            self._open_requests += 1
            try:
                return super().ask(operation, *args)
            finally:
                self._open_requests -= 1
                met = self.held_back[earlier:]
                del self.held_back[earlier:]
                # The check's failure takes the place of whatever the subject made of it.
                if met:
                    raise met[0]

    def containers_to_drop(self, kind: str) -> list[int]:
        if kind == "ask" and self._open_requests == 1 and self.shared.trim():
            self.note(cannot_cross("a later change to a very large, or old, list, dict or set"))
        return super().containers_to_drop(kind)

    def spoil(self, container: object, items: list[Any]) -> None:
        # The old values would hide a bug of aliasing, and the new ones may be an answer that the
        # subject has since been shown.
        kind = type(container).__name__
        what = f"a change to a {kind} after a call returned it, {WITHOUT_OBJECTS}"
        self.note(cannot_cross(what))
        containers.refill_masked(container, items, placeholders.make(what, self.refuse_late))

    def cannot_answer(self, operation: str, what: str) -> Any:
        return self.refuse_late(what, may_wait=operation in ("get", "call", "subclass"))

    def refuse_late(self, what: str, may_wait: bool) -> Any:
        """Refuse, unless a module of the check's is being imported: then give a placeholder."""
        if not (may_wait and self._open_requests <= 1 and self._is_importing()):
            self.refuse(what)
        self.note(cannot_cross(what))
        return placeholders.make(what, self.refuse_late)

    def _is_defining(self) -> bool:
        """Whether the check is running the body of a module or a class, and not a test."""
        frames = filter(self.exposure.is_own_frame, source.stack(sys._getframe()))
        innermost = next(frames, None)
        is_top = innermost is not None and not innermost.f_code.co_flags & _OF_A_FUNCTION
        return is_top or self._is_importing()

    def _is_importing(self) -> bool:
        return any(
            frame.f_code.co_name == "<module>"
            and source.module_of(frame) != "__main__"
            and self.exposure.is_own_frame(frame)
            for frame in source.stack(sys._getframe())
        )

    def conclude(self, operation: str, message: list[Any], result: Any) -> Any:
        if message[0] == "raise" and issubclass(type(result), BaseException):
            if self._expects(result):
                raise getattr(builtins, type(result).__name__)(*result.args)
            self._vet(result)
            first = result.__context__ or result
            if message[6] and first.__context__ is None:
                first.__context__ = InSubject(message[6][:10_000])
        if issubclass(type(result), (str, bytes)):
            self.texts.append(result)
        return super().conclude(operation, message, result)

    def _expects(self, error: BaseException) -> bool:
        """Whether the test is waiting, by name, for an exception that is otherwise barred."""
        name = type(error).__name__
        is_barred = name == "StopIteration" or self.references.is_borrowed(error)
        if not is_barred or name not in ("StopIteration", "KeyboardInterrupt"):
            return False
        frames = filter(self.exposure.is_own_frame, source.stack(sys._getframe()))
        return any(failures.is_expected(name, frame) for frame in frames)

    def _vet(self, error: BaseException) -> None:
        """The subject can also raise an exception, or use a class, that the check once lent it."""
        if self.held_back:
            return
        if isinstance(error, SystemExit) and self.references.may_exit:
            vars(error)["_from_subject"] = True
        elif isinstance(error, StopIteration) or failures.steers_the_run(error):
            self.refuse(f"raising the check's own {type(error).__name__}")
        elif type(error).__name__ in (*exceptions.SILENT, "SkipTest"):
            if self.references.is_borrowed(error):
                self.note(cannot_cross(f"a real {type(error).__name__}, raised by a call,"))
        elif isinstance(error, OSError) and str(error.filename).startswith(self._temporary):
            self.note(cannot_cross("a file in the check's temporary folder"))

    def call(self, stand_in: object, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
        if args and placeholders.is_test(args[0]) and self._is_defining():
            # The worker's decorator would decide whether the test runs at all.
            what = f"the test {args[0].__name__}, given to a decorator of the worker's,"
            self.note(cannot_cross(what))
            return placeholders.failing_test(args[0], placeholders.make(what, self.refuse_late))
        return super().call(stand_in, args, named)

    def subclass(self, name: str, bases: tuple[type, ...], space: Any, options: Any) -> Any:
        own = tuple(base for base in bases if not self.references.is_borrowed(base))
        what = f"subclassing {next(b for b in bases if isinstance(b, proxies.Mirror)).__name__}"
        if not self._has_objects:
            what += f", {WITHOUT_OBJECTS}"
        elif any(map(self.exposure.is_own, own)):
            what += " together with a class of the check's"
        elif placeholders.is_test_class(name, own, space):
            what += " for a class of tests"
        else:
            return subclasses.request(self, name, bases, space, options)
        return placeholders.subclass(name, bases, space, placeholders.make(what, self.refuse_late))

    def attribute(self, stand_in: object, name: str, caller: FrameType) -> Any:
        if source.module_of(caller) == "doctest":
            self.refuse("a doctest of the worker's")
        # The worker's code can put an object of its own in the place of a mock's attribute.
        if name.startswith(_MOCK_ASSERTIONS):
            self.refuse(f"{name} of a {type(stand_in).__name__}, which is no mock of the check's,")
        if self.references.is_opaque(stand_in) and name not in (*_NAMES, *_OPAQUE_ATTRIBUTES):
            if name.startswith(("_", "pytest")):
                raise AttributeError(name)
            if name in _OF_A_MAPPING and isinstance(stand_in, Mapping):
                return getattr(self._plain_value(stand_in), name)
            what = f"the attribute {name!r} of a {type(stand_in).__name__}, {WITHOUT_OBJECTS}"
            return self.refuse_late(what, may_wait=True)
        if name in _NAMES:
            text = self.ask("get", stand_in, name)
            # doctest would run the examples in a docstring.
            return text.replace(">>>", "> > >") if type(text) is str else None
        if name == "__match_args__":
            return tuple(n for n in self.ask("get", stand_in, name) if not n.startswith("_"))
        if name == "__signature__":
            return self._signature(stand_in, caller)
        if name == "__mro_entries__":
            what = f"subclassing a {type(stand_in).__name__}"
            return lambda bases: (placeholders.make(what, self.refuse_late),)
        is_dataclass = self._has_objects and name.startswith("__dataclass_")
        if proxies.is_dunder(name) and name not in _READABLE and not is_dataclass:
            is_spelled = name in caller.f_code.co_names or name in caller.f_code.co_consts
            if not (is_spelled and self.exposure.is_own_frame(caller)):
                raise AttributeError(name)
        if name == "difference" and source.module_of(caller) == "unittest.case":
            # assertSetEqual would hand the expected set to this method.
            return set(stand_in).difference  # type: ignore[call-overload]
        value = super().attribute(stand_in, name, caller)
        if failures.would_catch_them(value, name, caller):
            return self.refuse_late(f"{name}, which would catch a failed assertion,", may_wait=True)
        return value

    def _signature(self, stand_in: object, caller: FrameType) -> Any:
        homes = (source.module_of(frame) for frame in source.stack(caller))
        # pytest would pass in whichever fixtures the worker's parameters name.
        is_runner = next((home for home in homes if home != "inspect"), "").startswith("_pytest")
        described = None if is_runner or not callable(stand_in) else self.ask("signature", stand_in)
        if described is None:
            raise AttributeError("__signature__")
        return signatures.build(described)

    def assign(self, stand_in: object, name: str, value: object) -> None:
        if self.references.is_opaque(stand_in) and name != "__orig_class__":
            self.refuse(f"setting {name!r} of a {type(stand_in).__name__}, {WITHOUT_OBJECTS}")
        super().assign(stand_in, name, value)

    def special(self, stand_in: object, name: str, args: tuple[Any, ...], home: type | None) -> Any:
        if name in _DESCRIPTOR and not self._may_bind(name, args):
            return stand_in if name == "__get__" else None
        compares = name in proxies.COMPARISONS or self._subtracts_to_compare(stand_in, name)
        if compares and not isinstance(args[0], (proxies.Proxy, proxies.Mirror)):
            return self._compare_here(stand_in, name, args[0])
        if not self._has_objects and name == "__getitem__":
            if isinstance(stand_in, Mapping):
                return self._plain_value(stand_in)[args[0]]
            if type(args[0]) is int:
                return self._steady(stand_in, str(args[0]), "special", name, args, None)
        if not self._has_objects and name not in _OPAQUE_SPECIALS:
            self.refuse(f"{name} of a {type(stand_in).__name__}, {WITHOUT_OBJECTS}")
        if name in ("__exit__", "__aexit__") and len(args) == 3 and args[1] is not None:
            return self._leave(stand_in, name, args[1], home)
        if name in proxies.CONVERSIONS and home is None:
            return self._steady(stand_in, name, "special", name, (), None)
        if compares:
            self.note(TWO_OBJECTS)
        result = super().special(stand_in, name, args, home)
        if name in (*proxies.TEXTS, "__bytes__") and isinstance(result, (str, bytes)):
            # `str` and `bytes` would pass on an instance of a subclass, with its own methods.
            return ("" if isinstance(result, str) else b"").join([result])  # type: ignore[list-item]
        return result

    def _subtracts_to_compare(self, stand_in: object, name: str) -> bool:
        """pytest.approx and assertAlmostEqual subtract numbers. pytest's reports subtract sets."""
        if name not in ("__sub__", "__rsub__"):
            return False
        homes = map(source.module_of, source.stack(sys._getframe()))
        is_report = any(
            home.startswith("_pytest.assertion.") and "rewrite" not in home for home in homes
        )
        return is_report or issubclass(type(stand_in), (int, float, complex))

    def _may_bind(self, name: str, args: tuple[Any, ...]) -> bool:
        """Whether the worker's descriptor may see the object that it is an attribute of."""
        holder = args[-1] if name == "__get__" and args[0] is None else args[0]
        kind = holder if issubclass(type(holder), type) else type(holder)
        is_test = placeholders.is_test_class(kind.__name__, (kind,), ())
        return self._has_objects and not is_test

    def _steady(self, stand_in: object, key: str, operation: str, *args: object) -> Any:
        """Ask for a value, which may not differ from the last one unless the test made a call."""
        known = dict(self._values)
        value = self.ask(operation, stand_in, *args)
        is_container = plain.TAGS.get(type(value)) in plain.MUTABLE
        seen = containers.contents(value) if is_container else [value]
        if known.setdefault((id(stand_in), key), seen) != seen:
            self.refuse(f"a {type(stand_in).__name__} whose value changes between two comparisons")
        self._values.update(known)
        return value

    def _plain_value(self, stand_in: object) -> Any:
        """The object's value as plain data, or NotImplemented if it has none."""
        if id(stand_in) in self._immutable_values:
            return self._immutable_values[id(stand_in)]
        value = self._steady(stand_in, "plain", "plain")
        tag = plain.TAGS.get(type(value))
        if tag not in plain.CHANGEABLE:
            value = self._immutable_values[id(stand_in)] = value if tag else NotImplemented
        return value

    def as_json(self, value: object) -> Any:
        """The dict or list that an object's class is derived from, or else NotImplemented."""
        is_derived = isinstance(value, proxies.Proxy) and isinstance(value, (dict, list))
        return self._plain_value(value) if is_derived else NotImplemented

    def _compare_here(self, stand_in: Any, name: str, other: object) -> Any:
        """Compare with one of the check's values, which the subject is never shown."""
        what = f"{name} between a {type(stand_in).__name__} and one of the check's values"
        base = plain.tag_of(type(stand_in))
        if base is not None:
            self.note(cannot_cross(f"the worker's own {what}"))
            method = getattr(plain.FIXED[base][0], name, None)
            return method(stand_in, other) if method else self.refuse(what)
        value = self._plain_value(stand_in)
        if value is not NotImplemented:
            compare = getattr(operator, name, None)
            return compare(value, other) if compare else other - value
        if name != "__contains__":
            if other is not None:
                self.note(cannot_cross(what))
            return NotImplemented
        if not proxies.has(type(stand_in), "__iter__"):
            self.refuse(what)
        return any(other is item or other == item for item in stand_in)

    def _leave(self, stand_in: object, name: str, error: Any, home: type | None) -> Any:
        """End a `with` block that raised. Only a planned exception can be read, or swallowed."""
        shown, is_planned = error, failures.is_planned(error.__traceback__)
        is_known = self.references.is_borrowed(error) or self.references.is_lent(error)
        if not (is_planned or is_known or failures.is_failure(error)):
            shown = exceptions.rebuild(type(error), [], "", {})
            self.note(cannot_cross(f"the text of a {type(error).__name__}, given to {name},"))

        def judge(swallows: object) -> bool:
            if swallows and not is_planned:
                what = f"{name} that swallows a {type(error).__name__}, and so may skip assertions,"
                self.violations.append(cannot_cross(what))
                self.note(cannot_cross(what))
            return bool(swallows) and is_planned

        async def judge_later(awaitable: Any) -> bool:
            return judge(await awaitable)

        answer = self.ask("special", stand_in, name, (type(shown), shown, None), home)
        return judge(answer) if name == "__exit__" else judge_later(answer)

    def construct_error(self, error: BaseException, args: object, named: object) -> None:
        if self._has_objects and self.references.is_borrowed(type(error)):
            twin = self.ask("call", type(error), args, named)
            if type(twin) is type(error) and self.references.is_borrowed(twin):
                error.args = twin.args
                vars(error).update(vars(twin))
                self.references.alias(error, twin)

    def error_attribute(self, error: BaseException, name: str) -> Any:
        if not (name.startswith("_") or self.broken) and self.references.is_borrowed(error):
            value = self.ask("member", error, name)
            if self._has_objects or not callable(value):
                return value
        return super().error_attribute(error, name)
