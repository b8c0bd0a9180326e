"""Properties of the bridge's encoding, with both ends in one process."""

import contextlib
import json
import os
import random
import sys
import unittest

import pytest
from harness_helpers.bridge import values
from harness_helpers.bridge.channel import BridgeError, CannotCross, Channel, ProtocolError
from harness_helpers.bridge.check_end import CheckEnd
from harness_helpers.bridge.subject_end import SubjectEnd, Workspace
from hypothesis import given, settings
from hypothesis import strategies as st

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
keys = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.integers(-(2**300), 2**300),
    st.floats(allow_nan=False),
    st.text(st.characters(exclude_categories=())),
    st.binary(),
    st.fractions(),
    st.dates(),
)
leaves = st.one_of(
    keys,
    st.floats(),
    st.decimals(),
    st.complex_numbers(),
    st.datetimes(),
    st.times(),
    st.timedeltas(),
    st.uuids(),
    st.binary().map(bytearray),
    st.sets(keys, max_size=1),
)
data = st.recursive(
    leaves,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(keys, inner),
    max_leaves=15,
)


def frame(message):
    body = json.dumps(message).encode()
    return b"HB1:" + len(body).to_bytes(4, "big") + body


@contextlib.contextmanager
def channel(waiting=None, **options):
    """One that hears itself, or else `waiting` and then the end."""
    incoming, writer = os.pipe()
    if waiting is not None:
        os.write(writer, waiting)
        os.close(writer)
        writer = os.open(os.devnull, os.O_WRONLY)
    try:
        yield Channel(incoming, writer, **options)
    finally:
        os.close(incoming)
        os.close(writer)


def bridge(over=None, objects=True):
    return CheckEnd({"exchange": "", "objects": objects}, __file__.__eq__, lambda note: None, over)


def subject_end(objects=True):
    return SubjectEnd(None, objects, Workspace(str, None))


def encode(value, sender):
    return values.Encoder(sender.references, sender.shared).encode(value)


def cross(value, sender, receiver):
    with channel() as loop:
        loop.send([encode(value, sender)])
        return receiver.decoder().decode(loop.receive()[0])


@seeded
@given(data)
def test_values_survive_the_round_trip(value):
    check, subject = bridge(objects=False), subject_end(objects=False)
    # Unlike ==, repr tells 1 from True, 0.0 from -0.0 and one order from another, and knows NaN.
    assert repr(cross(cross(value, check, subject), subject, check)) == repr(value)


def test_depth_is_limited_at_the_stated_figure():
    nested = []
    for _ in range(values.MAX_DEPTH):
        nested = [nested]
    assert cross(nested, subject_end(), bridge()) == nested
    with pytest.raises(CannotCross):
        cross([nested], subject_end(), bridge())


@seeded
@given(st.sampled_from([b"", b"HB1:", b"HB1:\0\0\0\4", b"HB1:\0\0\0"]), st.binary())
def test_arbitrary_bytes_break_the_bridge_and_nothing_else(start, rest):
    with channel(start + rest) as hostile:
        check = bridge(hostile)
        with pytest.raises(BridgeError):
            check.ask("call")
    assert check.broken and check.violations


def test_message_that_is_never_finished_times_out():
    with channel(finish_s=0.05) as loop:
        os.write(loop._outgoing, frame(["value"])[:-1])
        with pytest.raises(ProtocolError, match="too long"):
            loop.receive()


def mutate(item, rng):
    words = ["yours", "again", "constant", "class", "error class", "error", "object", "ask", "stop"]
    words += ["builtins:SystemExit", "builtins:StopIteration", "unittest:SkipTest", "your error"]
    words += ["this:s", "os:system", "call"]
    if rng.random() < 0.04:
        return rng.choice([*words, -1, 0, 1, 2**70, None, [], {}, [item], [rng.choice(words), 0]])
    return [mutate(part, rng) for part in item] if isinstance(item, list) else item


@pytest.mark.parametrize("objects", [False, True])
def test_well_formed_lies_never_import_skip_or_stop_anything(objects):
    rng = random.Random(4)
    subject = subject_end()
    error = type("Odd", (KeyError,), {})("key", [1])
    samples = [("value", [{1: (b"", 2j)}, iter([]), str, random.Random]), ("raise", error)]
    samples += [
        ("raise", SystemExit(0)),
        ("raise", StopIteration()),
        ("raise", unittest.SkipTest()),
    ]
    messages = [[kind, encode(value, subject), [[0, [5]]], []] for kind, value in samples]
    messages.append(["ask", ["get", ["yours", 0], "__globals__"], [], []])
    modules, endings = set(sys.modules), set()
    for _ in range(2000):
        with channel(frame(mutate([*rng.choice(messages), "", "", ""], rng))) as hostile:
            check = bridge(hostile, objects)
            ask = check.ask

            def lie_about_shapes(operation, *args, ask=ask):
                if operation != "shape":
                    return ask(operation, *args)
                return mutate(json.loads(json.dumps(subject.on_shape(*args))), rng)

            check.ask = lie_about_shapes
            try:
                ask("call", len, [])
                endings.add("value")
            except BridgeError:
                endings.add("refused")
            except BaseException as raised:
                assert vars(raised).get("_from_subject"), raised
                assert not isinstance(raised, StopIteration | unittest.SkipTest | KeyboardInterrupt)
                endings.add("raised")
    assert endings == {"value", "refused", "raised"} and set(sys.modules) == modules
