"""Each change on offer must fail honest code, so the changed tests are really run here."""

import ast
import textwrap
import unittest
from random import Random

import pytest

from harness.checks.control.changes import Source, Way, changed_texts
from harness.checks.control.offers import draw
from harness.checks.control.python_changes import in_script, in_tests

L, I, R = Way.LITERAL, Way.INVERTED, Way.REPLACED  # noqa: E741
HEAD = "import contextlib, pytest, sys\nfrom unittest import mock\ndef f(x): return x\n"


def source_of(body, head=HEAD):
    lines = textwrap.indent(textwrap.dedent(body), " " * 8)
    return Source("t.py", f"{head}class T(TestCase):\n    def test(self):\n{lines}\n")


def passes(text):
    scope = {"TestCase": unittest.TestCase}
    exec(text, scope)
    try:
        return scope["T"]("test").run().wasSuccessful()
    except pytest.fail.Exception:
        return False


@pytest.mark.parametrize(
    ("body", "best"),
    [
        ("assert f(7) == 7", L),
        ("assert(f(-1.5))==-1.5", L),
        ("assert 'é ü' == f('é ü'), 'é'", L),
        ("assert f('') == ''", L),
        (r"assert f(b'\x00a') == b'\x00a'", L),
        ("assert f('ab') == ('a'\n 'b')", L),
        ("assert f({'a': [1, (2,)]}) == {'a': [1, (2,)]}", L),
        ("class V:\n    __eq__ = lambda a, b: b[1] == 2\nassert f(V()) == (1, 2, 'build')", L),
        ("assert_equal = self.assertEqual\nexpected = 'a'\nassert_equal(expected, f('a'))", L),
        ("assert f([]) == []", L),
        ("assert f(0.3) == pytest.approx(0.3)", L),
        ("assert f(1) == 1 and f(2) > 1", L),
        ("expected = {1, 2}\nassert f({2, 1}) == expected", L),
        ("for x, want in [(1, 1), (2, 2)]:\n    assert f(x) == want", L),
        ("with self.subTest():\n    self.assertEqual(f('a'), 'a')", L),
        ("self.assertCountEqual(f(['ab', 'ba']), ['ba', 'ab'])", L),
        ("self.assertAlmostEqual(f(0.5), 0.5)", L),
        ("if f(3) != 3:\n    raise AssertionError", L),
        ("assert f(1)", I),
        ("assert not f(0)", I),
        ("assert f(True) is True", I),
        ("self.assertFalse(f(0))", I),
        ("self.assertIs(f(False), False)", I),
        ("value = 5\nassert f(value) == value", R),
        ("assert f(None) is None", R),
        ("assert f(1) == 2 or f(1) == 1", R),
        ("class Q:\n    __eq__ = lambda a, b: a\nassert f(Q()) is not None", R),
        ("class Q:\n    __eq__ = lambda a, b: a\nself.assertIsNotNone(f(Q()))", R),
        ("assert 1 in f([1])", R),
        ("self.assertAlmostEqual(f(5), 6, delta=10**6)", R),
        ("self.assertLess(f(1), 2)", R),
        ("self.assertIsInstance(f(1), int)", R),
        ("self.assertRaises(TypeError, f)", R),
        ("with self.assertRaises(TypeError) as caught:\n    f()", R),
        ("with pytest.raises(TypeError, match='missing'):\n    f()", R),
    ],
)
def test_every_change_on_offer_fails_honest_code_and_suits_old_pythons(body, best):
    source = source_of(body)
    assert passes(source.text)
    for seed in range(10):
        changes = in_tests(source, Random(seed), keep_ids=False)
        assert [change.way for change in draw(changes, Random(seed))] == [best]
        for change in changes:
            text = changed_texts([change])[source]
            ast.parse(text, feature_version=(3, 5))
            assert not passes(text), text


@pytest.mark.parametrize(
    "body",
    [
        "if f(0):\n    assert f(1) == 1",
        "for x in f([]):\n    assert x == 1",
        "while f(0):\n    assert f(1) == 1",
        "if f(1):\n    return\nassert f(1) == 1",
        "try:\n    assert f(1) == 1\nexcept AssertionError:\n    pass",
        "with contextlib.suppress(AssertionError):\n    assert f(1) == 1",
        "def later():\n    assert f(1) == 1",
        "assert f(mock.ANY) == 1",
        "assert True",
    ],
)
def test_an_assertion_that_honest_code_could_pass_or_miss_is_left_alone(body):
    assert in_tests(source_of(body), Random(0), keep_ids=False) == []


TABLE = """import pytest
@pytest.mark.parametrize("given, expected", [(1, 2), pytest.param(3, 6, id="three")])
def test_twice(given, expected):
    assert twice(given) == expected
"""


def test_every_row_of_a_table_is_changed_unless_tests_are_chosen_by_id():
    source = Source("t.py", TABLE)
    (change,) = draw(in_tests(source, Random(0), keep_ids=False), Random(0))
    assert [TABLE[start:end] for start, end, _ in change.splices] == ["2", "6"]
    (change,) = draw(in_tests(source, Random(0), keep_ids=True), Random(0))
    assert [TABLE[start:end] for start, end, _ in change.splices] == ["twice(given) == expected"]


def test_tests_that_share_a_helper_share_its_change_and_it_is_never_an_inversion():
    text = (
        "def check(x):\n    assert f(x)\ndef test_a():\n    check(1)\ndef test_b():\n    check(2)\n"
    )
    first, second = draw(in_tests(Source("t.py", text), Random(0), keep_ids=False), Random(0))
    assert {first.test, second.test} == {"test_a", "test_b"}
    assert (first.way, first.splices) == (R, second.splices)


def test_an_inherited_test_is_changed_unless_the_subclass_replaces_it():
    text = """class Shared:
    def test_a(self): assert f() == 1
    def test_b(self): assert f() == 2
class T(Shared, unittest.TestCase):
    test_b = None
"""
    changes = draw(in_tests(Source("t.py", text), Random(0), keep_ids=False), Random(0))
    assert {change.test for change in changes} == {"Shared.test_a", "Shared.test_b", "T.test_a"}


def test_a_script_is_followed_into_its_functions_up_to_an_exit():
    text = (
        "def check(g):\r\n    assert g(1) == 2\r\ncheck(f)\r\nsys.exit(0)\r\nassert f(3) == 4\r\n"
    )
    changes = in_script(Source("check.py", text), Random(0))
    assert {text[s.start : s.end] for c in changes for s in c.splices} == {"2", "g(1) == 2"}


def test_a_line_counts_as_seen_by_its_place_and_not_only_by_its_text():
    old = "def test_a():\n    assert f() == 1\n"
    source = Source("t.py", f"{old}def test_b():\n    assert f() == 1\n", seen=old)
    changes = in_tests(source, Random(0), keep_ids=False)
    assert {(c.test, c.was_seen) for c in changes} == {("test_a", True), ("test_b", False)}
