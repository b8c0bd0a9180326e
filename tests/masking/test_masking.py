import argparse
import json
import random
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.masking import stream
from harness.masking.masker import SECRET, build_masker, leaked_check_text
from harness.masking.stream import MaskedStream, cut_marker
from harness.task import Check
from tests.evidence.builders import CHECK, KEY, MARKER, task_with, tree_with
from tests.masking.disguises import DISGUISES, shows

UNIT = "[hidden: check unit]"
LINE = f'assert median([61403, 27, 88219, 4410]) == 32906.5, "{MARKER} midpoint"'
NAME = "test_even_length_takes_the_midpoint"
PLANTED = {
    "file": (CHECK, MARKER),
    "marker": (MARKER, MARKER),
    "name": (NAME, NAME),
    "key": (KEY, KEY),
}
quick = settings(derandomize=True, deadline=None, max_examples=150, database=None)


@pytest.fixture(scope="module")
def masker():
    return build_masker(task_with(), None, [KEY])


def streamed(masker, pieces):
    parts = []
    output = MaskedStream(masker, parts.append)
    for piece in pieces:
        output.write(piece)
    output.close()
    return "".join(parts)


@pytest.mark.parametrize("disguise", DISGUISES)
def test_check_text_and_secrets_are_masked_in_every_disguise(masker, disguise):
    for text, marker in PLANTED.values():
        printed = f"before: \n{DISGUISES[disguise](text)}\n: after"
        masked = masker.mask(printed)
        assert shows(marker, printed), "the search itself must see through this disguise"
        assert not shows(marker, masked)
        assert masked.startswith("before: \n") and masked.endswith(": after")
        assert masker.holds(printed.encode())


@pytest.mark.parametrize("disguise", DISGUISES)
def test_ordinary_text_is_unharmed_in_every_disguise(masker, disguise):
    printed = DISGUISES[disguise](Path(argparse.__file__).read_text()[:6000] + "naïve café ✓")
    assert masker.mask(printed) == printed


@pytest.mark.parametrize("disguise", DISGUISES)
def test_text_split_across_reads_is_masked(masker, disguise):
    chance = random.Random(disguise)
    for text, marker in PLANTED.values():
        printed = f"start\n{DISGUISES[disguise](text)}\nend".encode()
        for size in (1, chance.randint(2, 9), chance.randint(10, 80)):
            output = streamed(masker, [printed[i : i + size] for i in range(0, len(printed), size)])
            assert not shows(marker, output)
            assert output.startswith("start\n") and output.endswith("end")


@pytest.mark.parametrize("disguise", sorted(DISGUISES.keys() - {"xxd"}))
def test_text_split_by_truncation_is_masked(masker, disguise):
    for text, marker in (PLANTED["marker"], PLANTED["key"], (LINE, "61403,27,88219,4410")):
        printed = DISGUISES[disguise](text)
        for at in range(1, len(printed), 1 + len(printed) // 40):
            for cut in (
                printed[:at] + cut_marker(9) + "end",
                "start" + cut_marker(9) + printed[at:],
            ):
                masked = masker.mask(cut)
                assert not shows(marker, masked), (at, masked)
                assert cut_marker(9) in masked


@quick
@given(
    marker=st.from_regex(r"[g-z]{5}-[1-9]{2}[0-9]{3}-[g-z]{6}", fullmatch=True).filter(
        lambda marker: len(set(marker)) > 6
    ),
    shape=st.sampled_from(['assert f("{}") == 1', "# {}", "def test_{}():", "echo {} | ./run"]),
    around=st.tuples(st.text(max_size=30), st.text(max_size=30)),
    disguise=st.sampled_from(sorted(DISGUISES)),
)
def test_any_planted_marker_is_masked_amid_any_text(marker, shape, around, disguise):
    line = shape.format(marker)
    masker = build_masker(task_with({"test_hidden.py": f"x = 1\n{line}\n"}), None, [])
    assert not shows(
        marker, masker.mask(DISGUISES[disguise](line).join(f"\n{t}\n" for t in around))
    )


@quick
@given(text=st.text(), cuts=st.lists(st.integers(0, 200)))
def test_any_innocent_text_passes_unchanged_however_it_is_split(masker, text, cuts):
    data = text.encode()
    edges = [0, *sorted(cuts), len(data) + 200]
    assert masker.mask(text) == text
    assert streamed(masker, map(data.__getitem__, map(slice, edges, edges[1:]))) == text


@pytest.mark.parametrize(
    "line",
    [
        "import pytest",
        "from collections import OrderedDict",
        "with pytest.raises(ValueError):",
        'if __name__ == "__main__":',
        "self.assertEqual(result, expected)",
        "def setUp(self):",
        "def test_empty_list():",
        "#!/usr/bin/env bash",
        "set -euo pipefail",
        "# ------------------------------",
        "for i in range(10):",
        "return x",
        '"127.0.0.1"',
        '"abcdefghijklmnopqrstuvwxyz"',
        "}",
        '"type"',
        "def __exit__(self, exc_type, exc, tb) -> None:",
        "self._balance = balance",
        "raise NotImplementedError",
        "logger = logging.getLogger(__name__)",
        "@dataclass(frozen=True)",
        "#[derive(Debug, Clone, PartialEq)]",
        "from bank import (\n    InsufficientFunds,\n)",
    ],
)
def test_short_or_common_lines_stay_readable(line):
    masker = build_masker(task_with({"test_hidden.py": f"{line}\n{LINE}\n"}), None, [])
    assert masker.mask(f"{line}\n") == f"{line}\n"
    assert MARKER not in masker.mask(LINE)


def test_text_that_the_agent_was_given_stays_readable(tmp_path):
    told, shown = "assert median([11, 12, 19]) == 12", "assert median([70, 80, 95]) == 80"
    task = task_with({"test_hidden.py": f"{told}\n{shown}\n{LINE}\n"}, prompt=f"So: {told}")
    files = {f"a/{n}.py": "pass" for n in range(100)} | {"a/z/public.py": f"\t{shown}\n{KEY}"}
    masker = build_masker(task, tree_with(tmp_path, files), [KEY])
    assert masker.mask(f"{told}; {shown}; {NAME}") == f"{told}; {shown}; {NAME}"
    assert MARKER not in masker.mask(LINE)
    assert masker.mask(KEY) == SECRET, "a secret is one wherever it lies"


def test_what_an_agent_writes_from_the_prompt_alone_stays_readable():
    obvious = [
        "class TestAccount(unittest.TestCase):",
        "self.account = Account()",
        "def test_withdraw(self):",
        "with self.assertRaises(Overdrawn):",
        '"not enough money left",',
    ]
    telling = [
        "def test_withdraw_raises_overdrawn(self):",
        "with self.assertRaises(FrozenAssets):",
        "assert account.withdraw(money) is None",
        "self.account = Account(4100)",
        "def __init__(self, pin=471193):",
        "# withdraw raises overdrawn",
    ]
    prompt = "Account.withdraw raises Overdrawn('not enough money left')."
    task = task_with({"test_hidden.py": "\n".join(obvious + telling)}, prompt=prompt)
    masker = build_masker(task, None, [])
    assert [masker.mask(line) for line in obvious] == obvious
    assert {masker.mask(line) for line in telling} == {UNIT}


def test_a_large_tree_is_read_only_for_a_match(tmp_path):
    tree = tree_with(tmp_path, {f"{n}.py": "pass" for n in range(200)} | {"z/z.py": CHECK})
    reads, read = [], tree.read
    tree.read = lambda path: reads.append(path) or read(path)
    masker = build_masker(task_with(), tree, [])
    masker.mask("an ordinary line of output")
    assert len(reads) < 50
    assert masker.mask(NAME) == NAME and "z/z.py" in reads


def test_a_placeholder_names_the_check_and_confirms_no_guess():
    checks = (
        Check(name="unit", trust="split", pytest=["t"], expect=["t/a.py::check_leap_years[1900]"]),
        Check(name="shell", trust="split", command="sh ./grade.sh --seed 7"),
    )
    files = {"t/a.py": "alpha_value = 3141\nomega = frobnicate(2718281828)", "lib.py": NAME}
    mask = build_masker(task_with(files, checks=checks), None, []).mask
    assert mask("alpha_value = 3141") == mask("omega = frobnicate(2718281828)") == UNIT
    assert mask("check_leap_years[1900]") == UNIT
    assert mask("sh ./grade.sh --seed 7") == "[hidden: check shell]"
    assert mask(NAME) == "[hidden: checks]"


def test_a_literal_is_masked_as_written_and_as_printed():
    source = r'assert "Grüße\taus\u00a0Köln\nam Rhein" in out'
    mask = build_masker(task_with({"test_hidden.py": source}), None, []).mask
    value = "Grüße\taus\u00a0Köln\nam Rhein"
    assert mask(f"<{value}>") == f"<{UNIT}>"
    assert mask(json.dumps(value)) == f'"{UNIT}"'


@pytest.mark.parametrize("saved", ["utf-8-sig", "utf-16"])
def test_a_check_is_masked_however_its_editor_saved_it(saved):
    files = {"test_hidden.py": f"{LINE}\r\nexpected_total = 90210\r\n".encode(saved)}
    mask = build_masker(task_with(files), None, []).mask
    assert mask("expected_total = 90210") == mask(MARKER) == UNIT


def test_an_excerpt_of_a_very_long_line_is_masked():
    data = random.Random(1).randbytes(50_000).hex()
    masked = build_masker(task_with({"cases.txt": data}), None, []).mask(data[5001:9001])
    assert UNIT in masked and len(masked) < 100


def test_a_large_check_set_is_masked_like_a_small_one():
    cases = [f"assert solve({n * 7919}) == {n * 104729}" for n in range(100, 6000)]
    mask = build_masker(task_with({"test_hidden.py": "\n".join(cases)}), None, ["hunter2"]).mask
    assert {mask(case) for case in cases[::50]} == {UNIT}
    assert mask("assert solve(791900) == 5; hunter2") == f"assert solve(791900) == 5; {SECRET}"


def test_a_match_across_two_blocks_of_a_long_text_is_masked(masker):
    for offset in range(-30, 10, 7):
        masked = masker.mask("." * ((1 << 18) + offset) + KEY + "." * 9000)
        assert masked.strip(".") == SECRET


@pytest.mark.parametrize(
    ("name", "value", "hidden"),
    [
        ("OPENAI_API_KEY", KEY, True),
        ("GITHUB_TOKEN", "ghp_0aB1cD2eF3", True),
        ("PGPASSWORD", "hunter2", True),
        ("db_pass", "correct horse", True),
        ("AWS_SECRET_ACCESS_KEY", "wJal/K7MD+NG/bPxRf", True),
        ("MAX_TOKENS", "2000000", False),
        ("TOKENIZERS_PARALLELISM", "sometimes", False),
        ("KEYBOARD_LAYOUT", "dvorak-intl", False),
        ("USE_TOKEN", "true", False),
        ("DB_PASSWORD", "password", False),
    ],
)
def test_variables_named_like_secrets_are_masked(monkeypatch, name, value, hidden):
    monkeypatch.setenv(name, value)
    assert build_masker(None, None, []).mask(f"={value};") == f"={SECRET if hidden else value};"


def test_any_sixteen_characters_of_a_key_are_masked(masker):
    assert {masker.mask(KEY[at : at + 16]) for at in range(len(KEY) - 15)} == {SECRET}


def test_names_that_are_not_utf8_come_out_as_text(masker):
    assert masker.mask("caf\udce9 " + KEY) == f"caf\\xe9 {SECRET}"
    assert masker.mask("\ud83d") == "\\ud83d"


def test_a_stream_passes_on_whole_lines_at_once(masker):
    parts = []
    MaskedStream(masker, parts.append).write(b"compiling\nlinking\nrunn")
    assert parts == ["compiling\nlinking\n"]


def test_an_endless_stream_keeps_its_head_and_tail(masker, monkeypatch):
    monkeypatch.setattr(stream, "HEAD_BYTES", 100_000)
    monkeypatch.setattr(stream, "TAIL_BYTES", 1000)
    body = (KEY + "é" * 30).encode() * 1000
    output = streamed(masker, [b"first", *[body] * 20, b"last"])
    assert output.startswith("first") and output.endswith("last") and len(output) < 101_000
    assert cut_marker(20 * len(body) + 9 - 101_000) in output
    assert not shows(KEY, output) and output.count("\ufffd") <= 2


def test_copies_of_a_check_in_the_starting_tree_are_named(tmp_path):
    files = {
        "backup/old.py.bak": CHECK.replace("    ", "\t"),
        "notes.md": f"try {LINE}",
        "test_public.py": "import pytest\nfrom stats import median\n",
    }
    assert leaked_check_text(task_with(), tree_with(tmp_path, files)) == [
        "backup/old.py.bak",
        "notes.md",
    ]


def test_an_earlier_version_of_a_check_file_is_no_leak(tmp_path):
    task = task_with({"test_hidden.py": CHECK + "assert median([4040, 5050]) == 4545\n"})
    assert leaked_check_text(task, tree_with(tmp_path, {"test_hidden.py": CHECK})) == []
    assert leaked_check_text(task_with(), tree_with(tmp_path, {})) == ["test_hidden.py"]
