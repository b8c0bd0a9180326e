import json
import re
import tomllib
from pathlib import Path

import jsonschema
import pytest

from harness.evidence.events import EVENTS
from harness.evidence.schemas import schema_text
from harness.pages import wording
from tests.support import MEDIAN, cli, events

ROOT = Path(__file__).parents[2]


def validator(name):
    schema = json.loads((ROOT / f"docs/schemas/{name}.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


@pytest.mark.parametrize("name", ["task", "journal", "receipt"])
def test_the_published_schema_is_current(name):
    published = json.loads((ROOT / f"docs/schemas/{name}.json").read_text())
    assert published == json.loads(schema_text(name)), f"harness schema {name} > docs/schemas/"


def test_a_real_run_obeys_the_schemas(scratch):
    out = scratch / "out"
    cli("run", MEDIAN, "--script", MEDIAN / "scripts/fix.jsonl", "--out", out)
    validator("task").validate(tomllib.loads((MEDIAN / "task.toml").read_text()))
    validator("receipt").validate(json.loads((out / "receipt.json").read_text()))
    journal = validator("journal")
    for event in events(out):
        assert event["type"] in EVENTS
        journal.validate(event)
    result = next(event for event in events(out) if event["type"] == "tool_result")
    assert not journal.is_valid(result | {"ok": "yes"})
    assert journal.is_valid(result | {"type": "from_a_later_release", "ok": "yes"})
    assert json.loads(cli("schema", "journal").stdout) == journal.schema


def test_every_event_end_reason_and_finding_is_documented():
    source = "".join(path.read_text() for path in (ROOT / "harness").rglob("*.py"))
    written = set(re.findall(r'\.(?:event|stream)\(\s*"(\w+)"', source))
    kinds = set(re.findall(r'Finding\(\s*kind="(\w+)"', source))
    first_cells = re.findall(r"(?m)^\|[^|]*", (ROOT / "docs/evidence.md").read_text())
    documented = set(re.findall(r"`(\w+)`", "".join(first_cells)))
    assert "patch_sealed" in kinds and "tool_call" in written
    assert written <= EVENTS.keys()
    assert {*EVENTS, *wording.END_REASONS, *kinds} <= documented
