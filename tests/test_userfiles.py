"""The limits on TOML, which every file that people write shares."""

import random
import tomllib

import pytest

from harness import userfiles
from harness.agents.preset import load_preset
from harness.errors import Refusal
from tests.support import ROOT

LONGEST_KEY = "a" + ".a" * userfiles.MAX_KEY_DOTS


@pytest.mark.parametrize("form", ["{} = 1", "[{}]", "[[{}]]", "x = {{{} = 1}}"])
@pytest.mark.parametrize("more", [".a", ' . "a"', ".'a'"])
def test_a_key_may_reach_the_limit_and_not_pass_it(form, more):
    assert userfiles.parse_toml(form.format(LONGEST_KEY))
    with pytest.raises(ValueError, match=r"limit of 32 dots \(at line 2\)"):
        userfiles.parse_toml("\n" + form.format(LONGEST_KEY + more))


def test_strings_and_comments_neither_count_as_keys_nor_hide_one():
    chance, valid = random.Random(1), 0
    pieces = ['"', "'", "\\", "#", "\n", '""', "''", LONGEST_KEY + ".a"]
    for _ in range(3000):
        quote = chance.choice(['"', "'"]) * chance.choice([1, 3])
        text = f"x = {quote}{''.join(chance.choices(pieces, k=4))}{quote}\n"
        try:
            expected = tomllib.loads(text)
        except ValueError:
            continue
        valid += 1
        assert userfiles.parse_toml(text) == expected
        with pytest.raises(ValueError, match="32 dots"):
            userfiles.parse_toml(f"{text}{LONGEST_KEY}.a = 1")
    assert valid > 300


def test_many_short_keys_have_a_limit_too(monkeypatch):
    monkeypatch.setattr(userfiles, "MAX_TOML_TOKENS", 100)
    assert userfiles.parse_toml("".join(f"[t{n}]\n" for n in range(50)))
    with pytest.raises(ValueError, match="limit of 100"):
        userfiles.parse_toml("".join(f"[t{n}]\n" for n in range(51)))


@pytest.mark.parametrize("read", [userfiles.read_toml, lambda path: load_preset(str(path))])
def test_a_file_with_one_long_key_is_refused_by_name(tmp_path, read):
    (path := tmp_path / "long.toml").write_text("a" + ".a" * 33_000 + " = 1")
    with pytest.raises(Refusal, match=r"long\.toml.*32 dots"):
        read(path)


def test_no_other_module_parses_toml_by_itself():
    users = [p.name for p in (ROOT / "harness").rglob("*.py") if "import tomllib" in p.read_text()]
    assert users == ["userfiles.py"]
