"""Likely expectations in JavaScript, TypeScript, Go, Rust, Java, C and C++.

They are found by their look, so only those that make the reference fail may be used.
"""

import re
from collections import Counter
from collections.abc import Iterator
from random import Random

from harness.checks.control import literals
from harness.checks.control.changes import Change, Source, Splice, Way
from harness.checks.control.tokens import Code, Kind

_MATCHER = re.compile(
    r"to(Be|Equal|StrictEqual|HaveLength)|equals?|eql|isEqualTo|hasSize|(has|with)Message"
    r"|containsExactly\w*|containsOnly"
)
_EQUALITY = re.compile(r"(?i)(?!.*(not|unequal))\w*(eq|equals?)(_\w+)?")
_ASSERTION = re.compile(
    r"(?i)(boost_|test_|debug_)?(assert|require|check|expect)_?(true|false)?|ok"
)
_EXPECTED = re.compile(r"(?i)expect(ed)?|(expected|want)\w*")
_EXPECTED_FIELD = re.compile(r"(?i)(expect|want|out|result)\w*")
_FAILS = re.compile(r"(Error|Fatal)f?|Fail(Now)?|fail|throw|panic|abort|exit")
_PRINTS = re.compile(r"(Error|Fatal|Log|Sprint|Print)f?")
_BRANCHES = {"if", "else", "switch", "match", "case", "catch", "select", "?", "||", "&&"}
# Calls that only wrap a literal. In any other call, a literal is probably an input.
_WRAPPERS = re.compile(
    r"Some|Ok|Err|vec|of|asList|singleton\w*|from|into|to_(string|owned|vec)|string|vector"
)
_PAIRS = {
    "true": "false",
    "isTrue": "isFalse",
    "isEqualTo": "isNotEqualTo",
    "isCloseTo": "isNotCloseTo",
    "isEmpty": "isNotEmpty",
    "toBeTruthy": "toBeFalsy",
    "assert_eq": "assert_ne",
    "throws": "doesNotThrow",
    "rejects": "doesNotReject",
}
_OPPOSITES = {**_PAIRS, **{new: old for old, new in _PAIRS.items()}}
_OPPOSITES["containsExactly"] = "doesNotContain"
_NEARBY = 2000
_INDEXERS = {"get", "at", "charAt", "nth", "slice", "substring"}
_QUOTED = re.compile(r"""(\w*#*(?:\"\"\"\s*\n|["'`]))(.*?)((?:\"\"\"|["'`])#*)""", re.DOTALL)

Option = tuple[Way, tuple[Splice, ...]]


def in_code(source: Source, language: str, rng: Random) -> list[Change]:
    """Every change on offer, each under the name of the test that was declared last before it."""
    code = Code(source.text, language)
    calls = Counter(code.word(at - 1) for at, token in enumerate(code.tokens) if token.text == "(")
    changes = []
    for test, (way, splices) in _Finder(code, language, rng).options():
        # A function that is also called is a helper. Only `_negated` gives two splices, and in
        # Go it negates a guard, which may serve a whole table.
        is_shared = calls[test] > 1 or (language == "go" and len(splices) == 2)
        changes.append(Change(source, test, way, splices, way is Way.INVERTED and is_shared))
    return changes


class _Finder:
    def __init__(self, code: Code, language: str, rng: Random) -> None:
        self._code, self._language, self._rng = code, language, rng
        self._is_dynamic = language.endswith("script")

    def options(self) -> Iterator[tuple[str, Option]]:
        test = ""
        for at, token in enumerate(self._code.tokens):
            if token.kind is not Kind.OTHER or not token.text.isidentifier():
                continue
            test = self._declared_test(at) or test
            if token.text == "struct":
                yield from self._of_rows(at)
            found = [*self._of_call(at), *self._of_name(at), *self._of_guard(at)]
            if found and not self._is_conditional(at):
                yield from ((test, option) for option in found)

    def _declared_test(self, at: int) -> str | None:
        word, mark, first = (self._code.word(at + step) for step in range(3))
        if word in ("fn", "func", "void") and mark.isidentifier():
            return mark
        if word in ("TEST", "TEST_F") and mark == "(":
            return self._code.word(at + 4)
        is_titled = word in ("test", "it", "Run", "TEST_CASE") and mark == "("
        is_row = self._language == "go" and word in ("description", "desc", "name") and mark == ":"
        return first if (is_titled or is_row) and _QUOTED.fullmatch(first) else None

    def _is_conditional(self, at: int) -> bool:
        """Another honest solution might take the other branch, and never meet the change."""
        places = [at, *self._code.enclosing(at)]
        return any(_BRANCHES.intersection(self._code.leading_words(place)) for place in places)

    def _of_call(self, at: int) -> Iterator[Option]:
        code, name = self._code, self._code.word(at)
        bracket = at + 1 + (code.word(at + 1) == "!")
        if code.word(bracket) != "(" or code.word(at - 1) in ("fn", "func", "function", "void"):
            return
        is_definition = code.word(code.partner(bracket) + 1) == "{"
        is_rust_function = self._language == "rust" and bracket == at + 1
        if is_definition or is_rust_function or "not" in code.leading_words(at):
            return
        arguments = [a for a in code.split(code.inside(bracket), ",") if code.word(a[0]) != "t"]
        is_method = code.word(at - 1) == "." and code.word(at - 2) not in ("assert", "t")
        if is_method and _MATCHER.fullmatch(name):
            yield from self._of_value(self._resolved(code.inside(bracket)))
        elif is_method and name.endswith("CloseTo") and arguments:
            yield from self._of_value(self._resolved(arguments[0]))
        elif _EQUALITY.fullmatch(name) and len(arguments) > 1:
            yield from self._of_sides(arguments[:2])
        elif _ASSERTION.fullmatch(name) and arguments and name != "expect":
            yield from self._of_condition(arguments[0], not name.lower().endswith("false"))
            # In JavaScript, the other names also belong to functions that assert nothing.
            if name in ("assert", "ok") if self._is_dynamic else self._language != "go":
                yield self._negated(arguments[0])
        if name in _OPPOSITES:
            yield Way.INVERTED, (self._replace(at, _OPPOSITES[name]),)
        elif self._follows_expect(at) and not _MATCHER.fullmatch(name):
            yield Way.INVERTED, (self._replace(at, f"not.{name}"),)

    def _follows_expect(self, at: int) -> bool:
        """Whether this is the matcher in `expect(...).toThrow()` or the like."""
        code = self._code
        is_matcher = (
            self._is_dynamic and code.word(at).startswith("to") and code.word(at - 1) == "."
        )
        return is_matcher and code.word(code.partner(at - 2) - 1) == "expect"

    def _of_condition(self, condition: range, must_hold: bool) -> Iterator[Option]:
        code = self._code
        if must_hold and len(code.split(condition, "||", "?")) == 1:
            for part in code.split(condition, "&&"):
                yield from self._of_sides(code.split(part, "==", "==="))

    def _negated(self, condition: range) -> Option:
        code = self._code
        start, end = code.tokens[condition[0]].start, code.tokens[condition[-1]].end
        operators = ("&&", "||", "?", "==", "===", "!=", "!==")
        if code.word(condition[0]) == "!" and len(code.split(condition, *operators)) == 1:
            return Way.INVERTED, (Splice(start, start + 1, ""), Splice(end, end, ""))
        return Way.INVERTED, (Splice(start, start, "!("), Splice(end, end, ")"))

    def _of_guard(self, at: int) -> Iterator[Option]:
        """An assertion that is written out, as in `if got != 5 { t.Fatal() }`."""
        code = self._code
        if code.word(at) != "if":
            return
        if code.word(at + 1) == "(" and self._language != "go":
            condition, block = code.inside(at + 1), code.partner(at + 1) + 1
        else:
            following = code.outermost(range(at, len(code.tokens)))
            block = next((place for place in following if code.word(place) == "{"), at)
            condition = range(at + 1, block)
        body = code.inside(block) or range(block, block + 3)
        words = " ".join(map(code.word, body))
        if not any(map(_FAILS.fullmatch, words.split())) and "return 1" not in words:
            return
        for clause in code.split(condition, ";")[-1:]:
            if len(code.split(clause, "&&")) == 1:
                for part in code.split(clause, "||"):
                    yield from self._of_sides(code.split(part, "!=", "!=="))
                if self._language == "go":
                    yield self._negated(clause)

    def _of_name(self, at: int) -> Iterator[Option]:
        """A variable or a field whose name says that it holds the expected value."""
        if _EXPECTED.fullmatch(self._code.word(at)) and (value := self._value_given(at)):
            yield from self._of_value(value)

    def _resolved(self, span: range) -> range:
        """The value of a lone variable that is given one nearby, or else `span` itself."""
        code = self._code
        if len(span) == 1 and code.word(span[0]).isidentifier():
            before = range(span[0] - 1, max(span[0] - _NEARBY, -1), -1)
            last = next((at for at in before if code.word(at) == code.word(span[0])), None)
            if last is not None and code.word(last + 1) == "=":
                return self._value_given(last) or span
        return span

    def _value_given(self, at: int) -> range | None:
        """What a name is set to here, if it is a field, or a variable that is read once."""
        code = self._code
        if code.word(at - 1) == ".":
            return None
        is_field = code.word(at + 1) == ":" and code.word(at - 1) in ("{", ",")
        end = at + 1
        while end < len(code.tokens) and code.word(end) not in (";", ",", ")", "]", "}"):
            goes_on = {code.word(end - 1), code.word(end)} & {"=", ":", "+"}
            if code.starts_line(end) and not goes_on:
                break
            end = max(end, code.partner(end)) + 1
        signs = (p for p in code.outermost(range(at, end)) if code.word(p) in ("=", ":="))
        sign = at + 1 if is_field else next(signs, None)
        if sign is None and self._language == "cpp" and code.word(at + 1) == "{":
            sign = at
        if sign is not None and (is_field or self._is_read_once(at, end)):
            return range(sign + 1, end)
        return None

    def _is_read_once(self, name: int, start: int) -> bool:
        """A value that is read twice may also be the input."""
        code, reads = self._code, 0
        block = code.parents[name]
        for at in range(start, code.partner(block) if block >= 0 else len(code.tokens)):
            if code.word(at) == code.word(name):
                if code.word(at + 1) in ("=", ":=", ":"):
                    break
                reads += not any(_PRINTS.fullmatch(code.word(b - 1)) for b in code.enclosing(at))
        return reads == 1

    def _of_rows(self, at: int) -> Iterator[tuple[str, Option]]:
        """Go's tables whose rows give their fields by position."""
        code = self._code
        table = code.partner(at + 1) + 1
        if self._language != "go" or code.word(at + 1) != "{" or code.word(table) != "{":
            return
        fields = [
            code.word(place)
            for place in code.outermost(code.inside(at + 1))
            if code.word(place).isidentifier()
            and (code.starts_line(place) or code.word(place - 1) in ("{", ",", ";"))
        ]
        for row in code.split(code.inside(table), ","):
            cells = code.split(code.inside(row[0]), ",")
            if len(cells) != len(fields) or code.word(row[0] + 2) == ":":
                continue
            name = " ".join(map(code.word, cells[0]))
            for field, cell in zip(fields, cells, strict=True):
                if _EXPECTED_FIELD.fullmatch(field):
                    yield from ((name, option) for option in self._of_value(cell))

    def _of_sides(self, sides: list[range]) -> Iterator[Option]:
        for side in reversed(sides) if len(sides) == 2 else ():
            if self._is_literal(side) and (options := list(self._of_value(side))):
                yield from options
                return

    def _is_literal(self, span: range) -> bool:
        code = self._code
        called = (
            code.word(at - 1 - (code.word(at - 1) == "!"))
            for at in span[1:]
            if code.word(at) == "("
        )
        return all(_WRAPPERS.fullmatch(name) or not name.isidentifier() for name in called)

    def _of_value(self, span: range) -> Iterator[Option]:
        places = [at for at in span if self._code.tokens[at].kind is not Kind.OTHER]
        self._rng.shuffle(places)
        if splice := next(filter(None, map(self._wrong, places)), None):
            yield Way.LITERAL, (splice,)
            return
        text = "".join(map(self._code.word, span))
        if self._is_dynamic and text in ("true", "false", "null", "undefined", "[]", "{}"):
            start, end = self._code.tokens[span[0]].start, self._code.tokens[span[-1]].end
            yield Way.REPLACED, (Splice(start, end, literals.large_number(self._rng)),)
        elif text in ("true", "false"):
            yield Way.INVERTED, (self._replace(span[0], _OPPOSITES[text]),)

    def _wrong(self, at: int) -> Splice | None:
        code, token = self._code, self._code.tokens[at]
        if self._is_index(at):
            return None
        if token.kind is Kind.NUMBER:
            digits = token.text.lstrip("-")
            redraw = literals.wrong_number if self._is_dynamic else literals.wrong_bounded_number
            number = redraw(digits, self._rng)
            return Splice(token.end - len(digits), token.end, number) if number else None
        found = _QUOTED.fullmatch(token.text)
        is_character = not self._is_dynamic and token.text.endswith("'")
        if (
            not found
            or is_character
            or "$" in found[2]
            or code.word(code.parents[at] - 1) == "join"
        ):
            return None
        return self._replace(at, found[1] + literals.wrong_text(found[2], self._rng) + found[3])

    def _is_index(self, at: int) -> bool:
        """Whether a literal picks an element or gives a size, and so is no expected value."""
        code = self._code
        if code.word(at - 1) in (".", ";", "<") or code.word(at + 1) == ">":
            return True
        bracket = code.parents[at]
        before, after = code.word(bracket - 1), code.word(code.partner(bracket) + 1)
        follows_value = before.isidentifier() or before in (")", "]")
        is_size = self._language == "go" and after.isidentifier()
        return (follows_value or is_size) if code.word(bracket) == "[" else before in _INDEXERS

    def _replace(self, at: int, text: str) -> Splice:
        return Splice(self._code.tokens[at].start, self._code.tokens[at].end, text)
