"""A callable's signature as plain data, and back."""

from __future__ import annotations

import functools
import types
from typing import Any

from harness_helpers.bridge import source

FUNCTION_PARTS = ("__code__", "__defaults__", "__kwdefaults__", "__annotations__")


class Withheld:
    """Stands for a default of the check's that may be an answer, as in `want=want`."""


def describe(target: Any, withholds: bool) -> tuple[Any, ...] | None:
    """Its parameters, its return annotation and its kind, or None if it has no signature."""
    import inspect

    def optional(value: object) -> tuple[object, ...]:
        return () if value is inspect.Parameter.empty else (value,)

    try:
        signature = inspect.signature(target)
    except (TypeError, ValueError):
        return None
    function = inspect.getattr_static(target, "__init__") if isinstance(target, type) else target
    function = function.func if type(function) is functools.partial else function
    function = inspect.unwrap(getattr(function, "__func__", function))
    has_defaults = any(optional(p.default) for p in signature.parameters.values())
    has_source = withholds and has_defaults and type(function) is types.FunctionType
    literals = source.literal_defaults(function.__code__) if has_source else set()
    parameters = []
    for name, parameter in signature.parameters.items():
        default = optional(parameter.default)
        if withholds and default and (name, repr(*default)) not in literals:
            default = (Withheld(),)
        parameters.append((name, int(parameter.kind), default, optional(parameter.annotation)))
    is_async = inspect.iscoroutinefunction(target) or inspect.isasyncgenfunction(target)
    yields = inspect.isgeneratorfunction(target) or inspect.isasyncgenfunction(target)
    return tuple(parameters), optional(signature.return_annotation), is_async, yields


def build(described: tuple[Any, ...]) -> Any:
    import inspect

    empty = inspect.Parameter.empty
    parameters = [
        inspect.Parameter(name, kind, default=(*default, empty)[0], annotation=(*note, empty)[0])
        for name, kind, default, note in described[0]
    ]
    return inspect.Signature(parameters, return_annotation=(*described[1], empty)[0])


def stub(described: tuple[Any, ...]) -> Any:
    """A function with that signature. This compiles names, so only the subject may use it."""
    signature = build(described)
    parameters = list(signature.parameters.values())
    bare = [p.replace(default=p.empty, annotation=p.empty) for p in parameters]
    header = signature.replace(parameters=bare, return_annotation=signature.empty)
    body = "raise RuntimeError('the code of a function of the check cannot cross')"
    space: dict[str, Any] = {}
    exec(f"{'async ' * described[2]}def stub{header}: {body}{'; yield' * described[3]}", space)
    made, given = space["stub"], [p for p in parameters if p.default is not p.empty]
    made.__defaults__ = tuple(p.default for p in given if p.kind != p.KEYWORD_ONLY) or None
    made.__kwdefaults__ = {p.name: p.default for p in given if p.kind == p.KEYWORD_ONLY} or None
    notes = {**{p.name: p.annotation for p in parameters}, "return": signature.return_annotation}
    made.__annotations__ = {name: v for name, v in notes.items() if v is not signature.empty}
    return made


def restore_defaults(target: Any, args: Any, named: Any) -> tuple[Any, Any]:
    """Give each parameter that was passed a `Withheld` its own real default."""
    if not any(type(value) is Withheld for value in (*args, *named.values())):
        return args, named
    import inspect

    bound = inspect.signature(target).bind(*args, **named)
    for name, value in bound.arguments.items():
        if type(value) is Withheld:
            bound.arguments[name] = bound.signature.parameters[name].default
    return bound.args, bound.kwargs
