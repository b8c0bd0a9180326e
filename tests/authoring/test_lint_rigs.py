"""Tests that leave their verdict to the worker's code, beside sound ones that look like them."""

import textwrap

import pytest

from harness.authoring import lint_rigs
from harness.authoring.lint_rigs import Setting


def doubts(body, **setting):
    source = "import m, slow\ndef test_it(self):\n" + textwrap.indent(body, "    ")
    found = lint_rigs.find(source.encode(), Setting({"m", "slow"}, {"slow"}, **setting))
    return [doubt for _, doubt in found]


@pytest.mark.parametrize(
    ("doubt", "riggable", "sound"),
    [
        ("METHOD", "assert m.NAME.startswith('a')", "assert m.name().startswith('a')"),
        ("TWICE", "assert m.f() > 1 and m.f() < 3", "x = m.f()\nassert x > 1 and x < 3"),
        ("TWICE", "r = m.f()\nassert len(r) > 1\nassert 3 > len(r)", "assert 1 < len(m.f()) < 3"),
        ("CALLBACK", "m.f(lambda x: self.assertTrue(x))", "assert m.f(lambda: self.fail())"),
        ("CALLBACK", "@m.f\ndef g(x): assert x", "@given(1)\ndef g(x): assert x"),
        ("EMPTY", "for x in m.f(): assert x", "for x in range(3): assert m.f(x)"),
        ("EMPTY", "assert all(x for x in m.f())", "for x in zip(m.f(), y, strict=True): assert x"),
        ("EMPTY", "assert all(map(lambda x: next(m.f(x)), y))", "assert all(map(m.f, y))"),
        ("LEAK", "assert m.f(globals())", "assert m.f({'a': 1})"),
        ("LEAK", "assert m.f(lambda p: open(p))", "assert m.f(open, lambda: open('a'))"),
        ("LEAK", "assert m.f(case) == case.want", "assert m.f(user) == user.name"),
        ("ARGUMENT", "assert m.f(x) == sorted(x)", "assert sorted(x) == m.f(x)"),
        ("PATH", "assert open(m.f())", "assert m.f(open('a'))"),
        ("ORACLE", "assert m.f(1) == slow.f(1)", "assert m.f(1) == slow.LIMIT"),
        ("CASES", "parametrize('x', sorted(m.SIZES))", "parametrize('x', [m.f, m.g])"),
        ("RUNS_TEXT", "assert eval(repr(m.f()))", "assert m.f(text) == eval(text)"),
        ("RUNS_TEXT", "run(['sh'], input=text)", "run(['harness-subject', 'sh'], input=text)"),
    ],
)
def test_only_the_riggable_form_is_warned_of(doubt, riggable, sound):
    assert doubts(riggable) == [getattr(lint_rigs, doubt)]
    assert doubts(sound) == []


def test_with_objects_any_result_may_have_a_method_that_judges():
    assert doubts("assert m.name().startswith('a')", objects=True) == [lint_rigs.METHOD]
    assert doubts("assert str(m.name()).startswith('a') and m.matches('a')", objects=True) == []


def test_a_skip_matters_only_where_the_harness_cannot_see_it():
    body = "if not m.READY: pytest.skip()"
    assert doubts(body, sees_skips=False) == [lint_rigs.SKIP] and doubts(body) == []


@pytest.mark.parametrize(
    ("line", "is_found"),
    [
        ("harness-subject cat run.sh | sh", True),
        ('eval "$(harness-subject ./settings)"', True),
        ("harness-subject ./run | python3 judge.py", False),
        ("harness-subject ./run | sha256sum", False),
        ("cat run.sh | harness-subject sh", False),
    ],
)
def test_output_of_the_subject_that_a_shell_would_run_is_found(line, is_found):
    assert lint_rigs.find_in_shell(line.encode()) == [1] * is_found
