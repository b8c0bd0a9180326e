"""Reading the reports of test runners. The code under test could have written any of them."""

import io
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Literal, NamedTuple
from xml.sax import ContentHandler, SAXException
from xml.sax.xmlreader import AttributesImpl

from harness.checks.outcome import Outcome, TestOutcome, record_outcome
from harness.checks.report import MAX_MESSAGE, MAX_MESSAGES, printable

MAX_BYTES = 40 << 20
MAX_TESTS = 200_000
MAX_PARTS = 4_000_000
"""Lines, tags, attributes, objects and arrays. Each takes far more memory than its text does."""
MAX_DEPTH = 100
MAX_ID = 1000
WHOLE = "(as a whole)"
"""Ends the id of a file, package or suite that has an outcome apart from its tests'."""
_CARGO_TARGET = re.compile(r"^ +(?:Running (?:unittests )?([^\s`]+)|(Doc-tests \S+))")
_LIBTEST_EVENT = re.compile(r'\{ ?"type": ?"(?:suite|test)".*')
_PRINTED_EVENT = re.compile(rb'(?m)^\{ ?"(?:Time"|ImportPath"|type": ?"(?:suite|test)").*\n')
_GO_PASS = re.compile(r"--- PASS: (\S+) \(")
_DOCTEST_LINE = re.compile(r" ?\(line \d+\)")


class Unreadable(Exception):
    """A report is cut short, malformed or over a limit. The message quotes nothing of it."""


class Result(NamedTuple):
    test: str
    outcome: TestOutcome | Literal["alias"]
    message: str = ""
    """Why the test failed, or its alias."""


def read_reports(files: Mapping[str, bytes | bytearray], workspace: str) -> Outcome:
    """The tests and messages of all `files`. The suffix of each name gives its format."""
    tests: dict[str, TestOutcome] = {}
    messages: dict[str, str] = {}
    aliases: dict[str, str] = {}
    if sum(map(len, files.values())) > MAX_BYTES:
        raise Unreadable(f"the reports are over the limit of {MAX_BYTES >> 20} MiB")
    if sum(data.count(mark) for data in files.values() for mark in b"\n<={[") > MAX_PARTS:
        raise Unreadable(f"the reports are over the limit of {MAX_PARTS:,} parts")
    for name, data in files.items():
        format = name.rpartition(".")[2]
        if format not in READERS:
            raise Unreadable(f"a report's format is none of {', '.join(READERS)}")
        try:
            for test, outcome, message in READERS[format](bytes(data)):
                # As `reveal` shows it and `--pin` writes it, so that `expect` matches.
                test = printable(_id(test.removeprefix(f"{workspace}/")))
                if outcome == "alias":
                    aliases[printable(message[:MAX_ID])] = test
                    _require_room(len(aliases))
                    continue
                record_outcome(tests, test, outcome)
                _require_room(len(tests))
                if outcome == "failed" and message and len(messages) < MAX_MESSAGES:
                    messages.setdefault(test, message[:MAX_MESSAGE].strip())
        # A value of the wrong type or shape shows as one of these, wherever a reader meets it.
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise Unreadable(
                f"a report in the {format} format is cut short or malformed"
            ) from error
    return Outcome(tests=tests, aliases=aliases, messages=messages)


def readable(output: bytes) -> bytes:
    """A check's output, with the events that Go and Rust print turned into their usual text."""

    def as_text(line: re.Match[bytes]) -> bytes:
        try:
            event = json.loads(line[0])
            if "Action" in event:
                return f"{event.get('Output', '')}".encode(errors="replace")
            if event["event"] == "started" or event["type"] != "test":
                return b""
            text = f"test {event['name']} ... {event['event']}\n{event.get('stdout', '')}"
            return text.encode(errors="replace")
        except (ValueError, LookupError, RecursionError):
            return line[0]

    return _PRINTED_EVENT.sub(as_text, output)


def _require_room(count: int) -> None:
    if count > MAX_TESTS:
        raise Unreadable(f"the reports are over the limit of {MAX_TESTS:,} tests")


def _id(*parts: str) -> str:
    """The parts joined by `::`. A long id keeps both of its ends."""
    whole = "::".join(part[-MAX_ID:] for part in parts if part)
    return whole if len(whole) <= MAX_ID else whole[: MAX_ID // 2] + whole[-MAX_ID // 2 :]


def _lines(data: bytes) -> Iterator[str]:
    return (line.decode(errors="replace") for line in io.BytesIO(data))


class _Progress:
    """The tests and groups that have begun. What never ends is reported as not run."""

    def __init__(self) -> None:
        self._open: dict[str, bool] = {}

    def begin(self, name: str) -> None:
        self._open[name] = True
        _require_room(len(self._open))

    def end(self, name: str) -> bool:
        """Whether it had begun."""
        return self._open.pop(name, False)

    def unfinished(self) -> list[Result]:
        names, self._open = self._open, {}
        return [Result(name, "not run") for name in names]


class _Element(NamedTuple):
    tag: str
    attributes: dict[str, str]
    text: io.StringIO


class _JUnitHandler(ContentHandler):
    """Holds only the elements that are open."""

    def __init__(self) -> None:
        super().__init__()
        self.results: list[Result] = []
        self._path: list[_Element] = []

    def startElement(self, name: str, attrs: AttributesImpl) -> None:
        self._path.append(_Element(name, dict(attrs), io.StringIO()))
        if len(self._path) > MAX_DEPTH:
            raise Unreadable(f"a report nests over the limit of {MAX_DEPTH} levels")

    def characters(self, content: str) -> None:
        if (text := self._path[-1].text).tell() < MAX_MESSAGE:
            text.write(content)

    def endElement(self, name: str) -> None:
        if name in ("testcase", "failure", "error", "skipped"):
            self.results.append(_junit_result(self._path))
            # A test may have a few such elements.
            _require_room(len(self.results) // 4)
        self._path.pop()


def _junit(data: bytes) -> Iterator[Result]:
    from defusedxml.expatreader import create_parser

    # A DTD's default attributes, like namespaces, let a small file take up gigabytes.
    parser, handler = create_parser(forbid_dtd=True), _JUnitHandler()
    parser.setContentHandler(handler)
    try:
        # In one piece, because Expat reads an unfinished tag again with each further piece.
        parser.feed(data)
        parser.close()
    except SAXException as error:
        raise ValueError from error
    yield from handler.results


def _junit_result(path: list[_Element]) -> Result:
    """What the last element of `path` says of its test, or else of its suite."""
    node = path[-1]
    *above, owner = path if node.tag == "testcase" else path[:-1]
    name, status = owner.attributes.get("name", ""), owner.attributes.get("status", "")
    group = owner.attributes.get("classname", above[-1].attributes.get("name", "") if above else "")
    if owner.tag != "testcase" or not name:
        test = _id(name or group, WHOLE)
    else:
        test = _id(group if group != name else "", name)
    if node.tag in ("failure", "error") or status in ("fail", "failed", "error"):
        return Result(test, "failed", node.attributes.get("message") or node.text.getvalue())
    if status == "disabled":
        return Result(test, "left out")
    is_skip = node.tag == "skipped" or status in ("notrun", "skipped")
    return Result(test, "skipped" if is_skip else "passed")


def _jest(data: bytes) -> Iterator[Result]:
    outcomes: dict[str, TestOutcome] = {"passed": "passed"}
    outcomes |= dict.fromkeys(("pending", "skipped", "todo", "disabled"), "left out")
    for file in json.loads(data)["testResults"]:
        failed = False
        for test in file["assertionResults"]:
            outcome = outcomes.get(test["status"], "failed")
            failed |= outcome == "failed"
            name = _id(file["name"], *test["ancestorTitles"], test["title"])
            yield Result(name, outcome, "\n".join(test.get("failureMessages") or ()))
        if file["status"] == "failed" and not failed:
            yield Result(_id(file["name"], WHOLE), "failed", file.get("message", ""))


def _go(data: bytes) -> Iterator[Result]:
    """Only the test program's own words show a pass.

    When the program exits with 0, Go sends a `pass` event for its package, and some versions send
    one for the test that was running.
    """
    progress, concluded, failing = _Progress(), set(), set()
    printed: defaultdict[str, str] = defaultdict(str)
    for line in _lines(data):
        if not line.startswith('{"Time":'):
            continue
        event = json.loads(line)
        action, package, test = event["Action"], event["Package"], event.get("Test", "")
        name, text = _id(package, test), event.get("Output", "")
        if action == "output":
            printed[name] = (printed[name] + text)[-MAX_MESSAGE:]
            passed = _GO_PASS.search(text)
            if passed and progress.end(_id(package, passed[1])):
                yield Result(_id(package, passed[1]), "passed")
            elif text.endswith("PASS\n"):
                concluded.add(package)
        # Benchmarks begin like tests, but most versions of Go report no end for them.
        elif test and action == "run" and not test.startswith("Benchmark"):
            progress.begin(name)
        elif test and action in ("fail", "skip"):
            progress.end(name)
            if action == "fail":
                failing.add(package)
            yield Result(name, "failed" if action == "fail" else "skipped", printed.pop(name, ""))
        elif action == "fail" and package not in failing:
            yield Result(_id(package, WHOLE), "failed", printed.pop(name, ""))
        elif action == "pass" and not test and package not in concluded:
            yield Result(_id(package, WHOLE), "not run")
    yield from progress.unfinished()


def _libtest(data: bytes) -> Iterator[Result]:
    outcomes: dict[str, TestOutcome] = {"ok": "passed", "ignored": "left out"}
    progress, target = _Progress(), ""
    # A program that says nothing has exited early or has `harness = false`. The reference decides.
    silent: list[Result] = []
    for line in _lines(data):
        if heading := _CARGO_TARGET.match(line):
            yield from (*progress.unfinished(), *silent)
            target = heading[1] or heading[2]
            silent = [Result(_id(target, WHOLE), "skipped")] if heading[1] else []
        elif found := _LIBTEST_EVENT.search(line):
            event, silent = json.loads(found[0]), []
            name = _id(target, _DOCTEST_LINE.sub("", event.get("name", WHOLE)))
            if event["event"] == "started":
                if event["type"] == "suite":
                    yield from progress.unfinished()
                progress.begin(name)
            elif event["event"] != "timeout":
                progress.end(name)
                if event["type"] == "test":
                    outcome = outcomes.get(event["event"], "failed")
                    yield Result(name, outcome, event.get("stdout", ""))
    yield from (*progress.unfinished(), *silent)


def _events(data: bytes) -> Iterator[Result]:
    progress = _Progress()
    for line in _lines(data):
        event, name, *message = json.loads(line)
        if event == "begin":
            progress.begin(name)
            continue
        if event != "alias":
            progress.end(name)
        if event != "end":
            yield Result(name, event, *message)
    yield from progress.unfinished()


READERS: dict[str, Callable[[bytes], Iterator[Result]]] = {
    "junit": _junit,
    "jest": _jest,
    "go": _go,
    "libtest": _libtest,
    "events": _events,
}
