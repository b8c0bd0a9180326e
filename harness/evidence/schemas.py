"""The JSON Schemas of the task format, the journal and the receipt."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from harness.evidence.events import EVENTS, JournalLine
from harness.evidence.receipt import Receipt
from harness.task import TaskFile


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def schema_text(name: str) -> str:
    if name == "journal":
        body = _journal()
    else:
        model = TaskFile if name == "task" else Receipt
        body = model.model_json_schema(schema_generator=_Untitled)
    return json.dumps({"$schema": _Untitled.schema_dialect, **body}, indent=2) + "\n"


def _journal() -> dict[str, Any]:
    references, definitions = models_json_schema(
        [(model, "validation") for model in EVENTS.values()], schema_generator=_Untitled
    )
    cases = [
        {"if": {"properties": {"type": {"const": name}}}, "then": references[model, "validation"]}
        for name, model in EVENTS.items()
    ]
    line = JournalLine.model_json_schema(schema_generator=_Untitled)
    return {**line, "allOf": cases, **definitions}
