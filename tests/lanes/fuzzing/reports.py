"""Test reports: the records of a check's own runner, and the five formats of other runners.

The input's first line names the format, and a form feed begins a further file. No more tests may
pass than the text says, and no check passes whose text states a failure.
"""

import json
import re
from contextlib import suppress
from xml.etree import ElementTree
from xml.parsers import expat

from harness.checks.runners import reports
from harness.checks.verdict import Baseline, judge
from tests.lanes.fuzzing.checks import grade, make_kind, records, sending

PARSERS = ["harness.checks.report", "harness.checks.runners.reports"]
_EXPECT = ["t.py::test_a", "t.py::test_b[/x", "p::TestA", "short"]
OWN = [
    make_kind(pytest=["t.py"]),
    make_kind(pytest=["t.py"], expect=_EXPECT[:2]),
    make_kind(python="t.py"),
    make_kind(command="true"),
]
OTHERS = [
    make_kind(command="true", junit="*.xml"),
    make_kind(command="true", junit="*.xml", expect=_EXPECT[2:]),
    make_kind(command="cargo test", runner="cargo"),
]


def lines(*values):
    return "".join(f"{v if isinstance(v, str) else json.dumps(v)}\n" for v in values).encode()


def go(action, test="", output=""):
    event = {"Time": "2025", "Action": action, "Package": "p", "Test": test, "Output": output}
    return {key: value for key, value in event.items() if value}


def rust(type, event, **more):
    return {"type": type, "event": event, **more}


def jest(status, *tests):
    named = ({"ancestorTitles": ["d"], "title": f"t{n}"} | test for n, test in enumerate(tests))
    file = {"name": "/workspace/a.test.js", "status": status, "message": "m"}
    return lines({"testResults": [file | {"assertionResults": list(named)}]})


_BEGUN = (["start"], ["ready"], ["collected", "t.py::test_a"])
_PASSED = ["test", "t.py::test_a", "passed"]
_GO_PASSED = (go("run", "TestA"), go("output", "TestA", "--- PASS: TestA (0s)\n"))
_RUST_PASSED = (
    "     Running unittests src/lib.rs (target/debug/deps/a-1)",
    rust("suite", "started", test_count=1),
    rust("test", "started", name="a"),
    rust("test", "ok", name="a"),
)
_SEEDS = {
    "records": [
        records(*_BEGUN, _PASSED, ["test", "t.py::test_b[/a/x y]", "passed"], ["end", 0]),
        records(*_BEGUN, ["test", "t.py::test_a", "failed"], ["message", "a", "no"], ["end", 1]),
        records(*_BEGUN, _PASSED, ["conditional", "b"], ["test", "b", "left out"], ["end", 0]),
        records(*_BEGUN, ["uncollected", "t.py", "skipped"], ["uncollected", "u.py", "failed"]),
        records(*_BEGUN, ["file", "f", "eA=="], ["end", 0], ["note", "n\0"], ["ran", "x.py"]),
        records(["start"], ["fault", "pytest"]),
        records(*_BEGUN, ["fault", "absent"], ["violation"], ["early"]),
    ],
    "junit": [
        b'<testsuite name="s"><testcase classname="p" name="TestA"/></testsuite>',
        b'<?xml version="1.0" encoding="UTF-8"?>\n<testsuites>\n<testsuite name="s">\n'
        b'<testcase name="a">\n<failure message="m">text</failure>\n</testcase>\n'
        b'<testcase name="b" status="run">\n<skipped/>\n</testcase>\n'
        b'<testcase name="c" status="disabled"/>\n<error><![CDATA[x]]>&lt;</error>\n'
        b"</testsuite>\n</testsuites>",
        b'<!DOCTYPE a [<!ENTITY e "x">]><testcase name="&e;" status="fail"/>',
        b"<a>\n" * 99 + b'<testcase name="a"/>' + b"</a>\n" * 99,
    ],
    "jest": [
        jest("passed", {"status": "passed"}, {"status": "todo"}),
        jest("failed", {"status": "failed", "failureMessages": ["no"]}),
        jest("failed"),
    ],
    "go": [
        lines(*_GO_PASSED, go("pass", "TestA"), go("output", output="PASS\n"), go("pass")),
        lines("# p", go("run", "TestA"), go("fail", "TestA"), go("skip", "TestB"), go("fail")),
        lines({"ImportPath": "p", "Action": "build-output"}, go("run", "BenchmarkA"), go("fail")),
        lines(go("run", "TestA"), go("pass")),
    ],
    "libtest": [
        lines(*_RUST_PASSED, rust("test", "ignored", name="b"), rust("suite", "ok")),
        lines(
            *_RUST_PASSED, rust("test", "failed", name="c", stdout="no"), rust("suite", "failed")
        ),
        lines("   Doc-tests a", rust("test", "timeout", name="src/lib.rs - f (line 3)")),
    ],
    "events": [
        lines(["begin", "p::TestA"], ["passed", "p::TestA"], ["alias", "p::TestA", "short"]),
        lines(["begin", "f"], ["failed", "a", "no"], ["left out", "b"], ["end", "f"]),
        lines(["passed", "a"]) + b"\fjunit\n<testcase name='a'><error/></testcase>",
    ],
}
SEEDS = [f"{format}\n".encode() + seed for format, seeds in _SEEDS.items() for seed in seeds]


def run(data):
    files = [part.partition(b"\n")[::2] for part in data.split(b"\f")]
    files = [(format.decode(errors="replace"), content) for format, content in files]
    if files[0][0] == "records":
        kinds, files, sent = OWN, files[:1], files[0][1]
    else:
        kinds = OTHERS
        sent = sending((f"{n}.{format}", content) for n, (format, content) in enumerate(files))
        assert isinstance(reports.readable(data), bytes)
    kind = kinds[len(data) % len(kinds)]
    outcome, judged = grade(kind, sent)
    required = [test for test in outcome.tests if kind.is_required(test)]
    beside_itself = judge(kind.check, outcome, Baseline(outcome, True, required))
    if passed := list(outcome.tests.values()).count("passed"):
        stated = [word for file in files for word in statements(*file)]
        assert passed <= stated.count("pass")
        if kind.check.has_tests and not kind.check.expect and "fail" in stated:
            assert "pass" not in (judged.verdict, beside_itself.verdict)


def statements(format, content):
    """Each "pass" and "fail" in a report, read in a simpler way than the product's."""
    format = format.rpartition(".")[2]
    if format == "junit":
        tags = [element.tag for element in _elements(content)]
        return [{"testcase": "pass", "failure": "fail", "error": "fail"}.get(tag) for tag in tags]
    if format == "jest":
        files = json.loads(content)["testResults"]
        found = [test["status"] for file in files for test in file["assertionResults"]]
        return [{"passed": "pass", "failed": "fail"}.get(status) for status in found]
    found = []
    for line in content.decode(errors="replace").split("\n"):
        with suppress(ValueError, RecursionError):
            start = re.search(r'\{ ?"type": ?"(suite|test)"', line) if format == "libtest" else None
            found.append(
                _statement(format, line, json.loads(line[start.start() if start else 0 :]))
            )
    return found


def _elements(content):
    """With namespaces left alone, as runners' reports are read."""
    builder, parser = ElementTree.TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.Parse(content, True)
    return builder.close().iter()


def _statement(format, line, value):
    match format, value:
        case ("records", [_, "test", _, "passed"]) | ("events", ["passed", *_]):
            return "pass"
        case ("records", [_, "test", _, "failed"]) | ("events", ["failed", *_]):
            return "fail"
        case "go", {"Action": "output", "Output": str(text)} if "--- PASS: " in text:
            return "pass"
        case "go", {"Action": "fail"} if line.startswith('{"Time":'):
            return "fail"
        case "libtest", {"type": "test", "event": "ok"}:
            return "pass"
        case "libtest", {"type": "test", "event": "failed"} if re.search(
            r'\{ ?"type": ?"test', line
        ):
            return "fail"
    return None
