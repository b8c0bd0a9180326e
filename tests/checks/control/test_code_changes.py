"""Which text is taken for an expectation in the other languages."""

from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.checks.control import literals
from harness.checks.control.changes import Source, changed_texts
from harness.checks.control.code_changes import in_code
from harness.checks.control.offers import draw
from harness.checks.control.text_changes import in_expected_output, in_shell
from harness.checks.control.tokens import LANGUAGES


def changed(language, text):
    source, rng = Source("t", text), Random(0)
    changes = in_shell(source, rng) if language == "sh" else in_code(source, language, rng)
    changes = [change for change in changes if not change.is_fallback]
    return sorted(text[s.start : s.end] or s.text for c in draw(changes, rng) for s in c.splices)


@pytest.mark.parametrize(
    ("language", "text", "wanted"),
    [
        ("javascript", "test('a', () => expect(f(1)).toEqual([2]))", ["2"]),
        ("javascript", "it('a', () => assert.strictEqual(f('x'), 'y'))", ["'y'"]),
        ("javascript", "it('a', () => expect(f(1)).toBe(true))", ["true"]),
        ("javascript", "it('a', () => expect(f(1)).not.toBe(2))", []),
        ("javascript", "it('a', () => { if (x) { expect(f(1)).toBe(2) } })", []),
        ("javascript", "it('a', () => assert.ok(require('m').f(1) > 2))", ["!(", ")"]),
        ("javascript", "it('a', () => assert.throws(() => f(1), /no/))", ["throws"]),
        ("javascript", "it('a', () => expect(() => f(1).toFixed()).toThrow())", ["toThrow"]),
        ("javascript", "// expect(f(1)).toBe(2)", []),
        (
            "typescript",
            "test('a', () => {\nconst want: number = 2\nexpect(f(1)).toBe(want)})",
            ["2"],
        ),
        ("go", "func TestA(t *T) { if got := F(1); got != 2 { t.Fatal(got) } }", ["2"]),
        ("go", 'var c = []row{{name: "a", in: 1, want: 2}, {name: "b", want: 3}}', ["2", "3"]),
        ("go", 'var c = []struct {\nin string\nwant int\n}{{"a", 2}, {"b", 3}}', ["2", "3"]),
        ("rust", "#[test] fn a() { assert_eq!(f(1), Some(2)); }", ["2"]),
        ("rust", "#[test] fn a() { assert!(f(1)); }", ["!(", ")"]),
        ("rust", "/// assert_eq!(f(1), 2);\nfn f() {}", []),
        ("java", "class T { void a() { assertEquals(2, f(1)); } }", ["2"]),
        ("java", 'class T { void a() { assertThat(f(1)).isEqualTo("b"); } }', ['"b"']),
        ("java", "class T { void a() { assertFalse(f(1) == 2); } }", ["!(", ")"]),
        ("java", "class T { void a() { assertThat(f(1)).isCloseTo(2.5, within(3)); } }", ["2.5"]),
        ("java", "class T { void a() { assertThat(f()).isEqualTo(v.get(1)); } }", ["isEqualTo"]),
        ("javascript", "it('a', () => { const two = 2; expect(f(1)).toBe(two) })", ["2"]),
        ("javascript", "it('a', () => { const x = 2; expect(f(x)).toBe(x) })", []),
        ("cpp", 'TEST_CASE("a") { REQUIRE(2 == f(1)); }', ["2"]),
        ("cpp", "TEST(S, A) { EXPECT_EQ(f(v[1]), 2); }", ["2"]),
        ("sh", '[ "$(./f 1)" = "two" ] || exit 1', ["two"]),
        ("sh", "./f 1 | grep -qx 2", ["2"]),
        ("sh", 'if ./f; then\n[ "$a" = b ]\nfi', []),
    ],
)
def test_the_expected_side_is_changed_and_never_the_input(language, text, wanted):
    assert changed(language, text) == wanted


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("go", "func TestA(t *T) { for _, c := range all { if F(c) != c.x { t.Fatal() } } }"),
        ("rust", "fn check(a: u8, b: u8) { assert_eq!(a, b); } fn a() { check(f(), 2); }"),
    ],
)
def test_a_comparison_that_many_tests_use_is_inverted_only_as_a_fallback(language, text):
    assert [change.is_fallback for change in in_code(Source("t", text), language, Random(0))] == [
        True
    ]


def test_one_value_of_an_expected_output_is_changed():
    source = Source("expected.json", '{"total": 12}\n')
    (change,) = in_expected_output(source, Random(0))
    assert [source.text[s.start : s.end] for s in change.splices] == ["12"]


@given(st.integers(0, 2**64 - 1), st.integers())
@settings(max_examples=200, derandomize=True, deadline=None)
def test_a_wrong_number_differs_and_fits_each_type_that_the_right_one_fits(value, seed):
    wrong = int(literals.wrong_bounded_number(str(value), Random(seed)))
    assert wrong != value
    assert all(wrong < 1 << bits for bits in (7, 8, 15, 16, 31, 32, 63, 64) if value < 1 << bits)


WORDS = "( ) { } [ ] , ; . ! = == != : if assert assert_eq expect toBe want struct t 1 'a' \n //"


@given(st.lists(st.sampled_from(WORDS.split(" ")), max_size=25))
@settings(max_examples=300, derandomize=True, deadline=None)
def test_broken_code_is_no_error(words):
    source = Source("t", " ".join(words))
    for language in sorted(set(LANGUAGES.values()) - {"python"}):
        changes = draw(in_code(source, language, Random(0)), Random(0))
        assert source.text not in changed_texts(changes).values()
