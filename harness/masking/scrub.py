"""Masking whole values: an event's fields, and a receipt."""

import math
import os
from collections.abc import Mapping
from functools import cache
from typing import Any, Literal, TypeVar, get_origin

from pydantic import BaseModel

from harness.masking.masker import Masker
from harness.masking.stream import cut_marker

MAX_STRING = 4 << 20
MAX_DEPTH = 32

# Programs read these, and they are the harness's words even where a check happens to use one.
_OWN_WORDS = """
    agent_exited cached_tokens context_limit disk_limit duration_s edit_file end_reason finished
    harness_error helper_lost input_tokens interrupted list_files model_error output_tokens
    read_file run_checks step_limit time_limit token_limit unrestored write_file
    agent args command content id message ok output path reason step summary text tool verdict
    allowed attempt detail failed handed in_place objects passed prompt reduced restored script
    shared skipped solution strict
"""
_OWN = frozenset(_OWN_WORDS.split())
_Model = TypeVar("_Model", bound=BaseModel)


def masked_value(value: object, masker: Masker, depth: int = 0) -> Any:
    """`value` as plain JSON data, with every string masked, keys included."""
    if isinstance(value, str):
        if value in _OWN:
            return value
        if len(value) > MAX_STRING:
            half = MAX_STRING // 2
            cut = len(value[half:-half].encode(errors="replace"))
            value = value[:half] + cut_marker(cut) + value[-half:]
        return masker.mask(value)
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if depth >= MAX_DEPTH:
        return "[nested too deeply]"
    if isinstance(value, dict | Mapping):
        return {
            masked_value(str(key), masker): masked_value(item, masker, depth + 1)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [masked_value(item, masker, depth + 1) for item in value]
    if isinstance(value, BaseModel):
        return masked_value(value.model_dump(), masker, depth)
    return masked_value(os.fsdecode(value) if isinstance(value, bytes) else str(value), masker)


def masked_model(model: _Model, masker: Masker) -> _Model:
    """A masked copy. Fields with a closed set of values are kept, so the copy is still valid."""
    kept = _closed_fields(type(model))
    fields = {
        name: _masked_field(value, masker)
        for name, value in (vars(model) | (model.model_extra or {})).items()
        if name not in kept and value and not isinstance(value, int)
    }
    return model.model_copy(update=fields)


def _masked_field(value: object, masker: Masker) -> object:
    if isinstance(value, list):
        return [_masked_field(item, masker) for item in value]
    if isinstance(value, BaseModel):
        return masked_model(value, masker)
    return masked_value(value, masker)


@cache
def _closed_fields(kind: type[BaseModel]) -> set[str]:
    fields = kind.model_fields.items()
    return {name for name, field in fields if get_origin(field.annotation) is Literal}
