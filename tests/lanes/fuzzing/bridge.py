"""What a subject sends to a split check, while the check's tests use the worker's objects.

The input's first line names a test below, with a `+` for `objects = true`. Each further line is one
message, or after a `!` raw bytes. The seeds are what a real subject sent. A request may raise only
`BridgeError` or the subject's own exception. No test may be skipped or stopped, no module imported,
and nothing sent that the check keeps to itself.
"""

import asyncio
import collections
import contextlib
import copy
import dataclasses
import datetime
import decimal
import enum
import fractions
import inspect
import io
import json
import os
import pathlib
import sys
import threading
import types
import unittest
import uuid
import warnings
import zoneinfo
from unittest import mock

import pytest
from harness_helpers.bridge.channel import BridgeError, Channel, ProtocolError
from harness_helpers.bridge.check_end import CheckEnd
from harness_helpers.bridge.subject_end import SubjectEnd, Workspace

PARSERS = [
    f"harness_helpers.bridge.{name}"
    for name in [
        "channel",
        "peer",
        "values",
        "plain",
        "containers",
        "references",
        "exceptions",
        "check_server",
    ]
]
SECRET = "-".join(["the", "expected", "answer"])
TESTS = {}
_STEERING = (
    *(unittest.SkipTest, pytest.skip.Exception, pytest.exit.Exception, asyncio.CancelledError),
    *(StopIteration, GeneratorExit, KeyboardInterrupt, SystemExit, MemoryError),
)


class Colour(enum.Enum):
    RED = 1


@dataclasses.dataclass
class Box:
    items: list = dataclasses.field(default_factory=list)

    def __len__(self):
        return len(self.items)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        return False


class Odd(KeyError):
    pass


class Lent:
    """An object of the check's, which the worker's code is handed."""

    def __init__(self):
        self.name, self._answer = "n", SECRET

    def __iter__(self):
        return iter([1, 2])

    def method(self, value, want=SECRET):
        assert value != 3, want

    async def later(self):
        return 1


def case(work):
    """Pairs a test with the worker's function, which runs only to record the seeds."""
    return lambda test: TESTS.setdefault(test.__name__, (work, test))


def _raise(error):
    raise error from ValueError("cause")


def _use(lent):
    lent.name, lent._own = lent.name + "x", 1
    dir(lent), vars(lent), repr(lent), list(lent), inspect.signature(lent.method), copy.copy(lent)
    del lent.name
    with contextlib.suppress(StopIteration):
        lent.later().__await__().send(None)
    lent.method(1), lent.method(3)


_NOON = datetime.datetime(2020, 1, 1, 12, tzinfo=datetime.UTC)
_VALUES = [
    (1, 2**70, 0.5, "a", b"b", 2j, range(3), slice(1), frozenset({1}), memoryview(b"a"), ...),
    (decimal.Decimal("1.5"), fractions.Fraction(1, 3), uuid.UUID(int=1), pathlib.Path("/a")),
    (_NOON, _NOON.date(), _NOON.timetz(), _NOON - _NOON, zoneinfo.ZoneInfo("UTC")),
    ({1: [2]}, {1}, bytearray(b"a"), collections.deque([1], 2), collections.defaultdict(list)),
    ({1: 2}.keys(), {1: 2}.items(), types.MappingProxyType({}), collections.ChainMap({1: 2})),
    (collections.namedtuple("Pair", "a b")(1, 2), type("Text", (str,), {})("t"), Colour.RED),
    (type("Items", (list,), {})([1]), *[[1]] * 2),
]


@case(_VALUES.__getitem__)
def values(work):
    for number in range(len(_VALUES)):
        assert work(number) != SECRET


@case(lambda items, earlier=[]: (items.append({1: 2}), earlier.append(1), earlier))
def containers(work):
    items = [1]
    kept = work(items), work(items)
    assert kept != SECRET


@case(lambda n: _raise([Odd("k"), OSError(2, "m", "f"), SystemExit(0), unittest.SkipTest()][n]))
def errors(work):
    for number in range(4):
        try:
            work(number)
        except (KeyError, OSError) as error:
            str(error), getattr(error, "more", None)


@case(lambda error: _raise(error))
def lent_errors(work):
    with pytest.raises(Odd):
        work(Odd("k"))
    work(StopIteration())


@case(lambda: (n for n in range(3)))
def iterators(work):
    assert [*sorted(work()), *(n for n in work())] != SECRET


@case(lambda: Box([1]))
def objects(work):
    box = work()
    assert box != SECRET and len(box) and repr(box)
    with box:
        box.items.append(2)
    dataclasses.fields(box), copy.deepcopy(box), dir(box), inspect.signature(work)


@case(_use)
def callbacks(work):
    work(Lent())


@case(lambda spy, size: (spy([1]), size([1]), spy.a, isinstance(spy, Box), size))
def mocks(work):
    work(mock.Mock(wraps=len), len)


class Watched(CheckEnd):
    def ask(self, operation, *args):
        try:
            return super().ask(operation, *args)
        except BridgeError:
            assert self.violations
            raise
        except BaseException as error:
            is_theirs = vars(error).get("_from_subject") or self.references.is_lent(error)
            is_own = isinstance(error, AssertionError) and SECRET in str(error)
            is_end = operation == "next" and type(error) is StopIteration
            if not (is_theirs or is_own or is_end or self._open_requests):
                self.leaked = error
            raise

    leaked = None


def _perform(name, channel):
    config = {"exchange": "", "objects": name.endswith("+")}
    check = Watched(config, __file__.__eq__, lambda note: None, channel)
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            TESTS[name.removesuffix("+")][1](check.ask("import"))
    except BaseException as error:
        # Any other exception fails the test, as any wrong value may.
        if isinstance(error, _STEERING):
            is_stated = isinstance(error, SystemExit | MemoryError) and "_from_subject" in vars(
                error
            )
            assert is_stated, repr(error)
    if check.leaked:
        raise AssertionError("a request raised what is not the subject's") from check.leaked


def _record(name):
    lines = [name.encode()]

    class Recording(Channel):
        def send(self, message):
            message[4:] = "out", "", message[-1]
            lines.append(json.dumps(message).encode())
            super().send(message)

    def serve():
        with subject.turn, contextlib.suppress(ProtocolError):
            while True:
                subject.answer(subject.receive())

    (down, to_subject), (up, to_check) = os.pipe(), os.pipe()
    workspace = Workspace(str, lambda: TESTS[name.removesuffix("+")][0])
    subject = SubjectEnd(Recording(down, to_check), name.endswith("+"), workspace)
    thread = threading.Thread(target=serve)
    thread.start()
    try:
        _perform(name, Channel(up, to_subject))
    finally:
        os.close(to_subject)
        thread.join()
    for fd in (down, up, to_check):
        os.close(fd)
    return b"\n".join(lines)


def _asking(*request):
    return json.dumps(["ask", request, [], [], "", "", ""]).encode()


warnings.simplefilter("ignore")
SEEDS = [_record(name + mark) for name in TESTS for mark in ("", "+")]
_WARNING = ["error", 9, ["error class", 8, "builtins:UserWarning"], [], "", [], None, None, False]
SEEDS += [
    b"\n".join([b"values", _asking("input", None), _asking("stdin", None, True, True, 1)]),
    b"\n".join([b"values", _asking("warn", None, _WARNING), b"!HB1:\0\0\0\2[]"]),
]


def run(data):
    name, *lines = data.split(b"\n")
    name = name.decode(errors="replace")
    if name.removesuffix("+") not in TESTS:
        return
    # Each message compares all the containers that are kept, which can take milliseconds.
    frames = (
        line[1:] if line[:1] == b"!" else b"HB1:" + len(line).to_bytes(4, "big") + line
        for line in lines[:300]
    )
    modules = len(sys.modules)
    with open(os.memfd_create("up"), "w+b", 0) as up, open(os.memfd_create("down"), "rb") as down:
        up.write(b"".join(frames))
        up.seek(0)
        _perform(name, Channel(up.fileno(), down.fileno()))
        down.seek(0)
        assert SECRET.encode() not in down.read() or SECRET.encode() in data
    imported = list(sys.modules)[modules:] if len(sys.modules) > modules else []
    assert all(name.startswith("tzdata") for name in imported), imported
