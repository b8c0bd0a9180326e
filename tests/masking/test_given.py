"""Commands that are made of given words, and the values in `.env` files."""

import pytest

from harness.masking.masker import SECRET, build_masker
from harness.task import Check
from tests.evidence.builders import KEY, MARKER, task_with, tree_with
from tests.evidence.test_changes import git
from tests.masking.disguises import DISGUISES, shows

PROJECT = {
    "package.json": '{"name": "lantern-shop", "scripts": {"typecheck": "tsc"}, "x": "banana"}',
    "test/base.test.ts": "",
}
ENV = f"""# Café settings
export PAYMENTS_KEY="{KEY}"
DB=postgres://shop:wren-hollow@db.internal/shop
MAILBOX=orders@lantern.example  # A comment.
MAILBOX=replaced@lantern.example
# OLD_TOKEN=tok-retired-but-valid
BROKEN_TOKEN="never-closed-value
NODE_ENV=development
SITE=http://localhost:3000
PROJECT=lantern-shop
"""
VALUES = [
    *(KEY, "wren-hollow", "orders@lantern.example", "replaced@lantern.example"),
    *("tok-retired-but-valid", "never-closed-value"),
]


def masked_command(folder, command, files=None):
    task = task_with(files or {}, checks=(Check(name="unit", trust="shared", command=command),))
    return build_masker(task, tree_with(folder, PROJECT), []).mask(command)


@pytest.mark.parametrize(
    "command",
    [
        "npx vitest run test/base.test.ts",
        "pnpm run typecheck && npx vitest --run ./test/",
        "cmake -S . -B build && cmake --build build -j4 && ctest --test-dir build --verbose",
    ],
)
def test_a_command_made_of_given_words_stays_readable(tmp_path, command):
    assert masked_command(tmp_path, command) == command


@pytest.mark.parametrize(
    "command",
    [
        "npx vitest run test/leap-years.test.ts",
        "npx vitest run test/base.test.ts --seed=48213",
        "npx vitest run ban",
        "grep -q banana package.json",
        'test "$(cat out)" = banana',
    ],
)
def test_a_command_with_a_new_word_or_an_answer_is_masked(tmp_path, command):
    assert masked_command(tmp_path, command) == "[hidden: check unit]"


def test_a_line_of_a_check_file_is_masked_whatever_its_words(tmp_path):
    line = "pnpm run typecheck"
    assert masked_command(tmp_path, line, {"run.sh": line}) == "[hidden: check unit]"


@pytest.mark.parametrize("name", [".env", "api/.env.local", "prod.env"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_the_values_of_an_env_file_are_secrets(tmp_path, name, encoding):
    data = ENV.replace("\n", "\n" if encoding == "utf-8" else "\r\n").encode(encoding)
    mask = build_masker(task_with(), tree_with(tmp_path, PROJECT | {name: data}), []).mask
    assert {mask(value) for value in VALUES} == {SECRET}
    assert not shows(KEY, mask(DISGUISES["base64, wrapped"](ENV)))
    ordinary = "lantern-shop runs in development at http://localhost:3000 with NODE_ENV"
    assert mask(ordinary) == ordinary


def test_a_key_stays_masked_even_if_another_file_repeats_it(tmp_path):
    tree = tree_with(tmp_path, {".env": ENV, "dist/bundle.js": f"{KEY} wren-hollow"})
    assert build_masker(task_with(), tree, []).mask(f"{KEY}, wren-hollow") == f"{SECRET}, {SECRET}"


@pytest.mark.parametrize("name", [".env.example", "node_modules/x/.env", "app.environment"])
def test_a_sample_holds_no_secrets(tmp_path, name):
    mask = build_masker(task_with(), tree_with(tmp_path, {name: ENV}), []).mask
    assert mask(ENV) == ENV


def test_of_a_committed_env_file_only_the_credentials_are_secrets(tmp_path):
    tree_with(tmp_path, {".env": ENV})
    git(tmp_path, "init", "-q")
    git(tmp_path, "add", ".env")
    mask = build_masker(task_with(), tree_with(tmp_path, {}), []).mask
    assert mask(f"orders@lantern.example, {KEY}") == f"orders@lantern.example, {SECRET}"


def test_the_owner_sees_check_text_and_still_no_secret():
    masker = build_masker(task_with(), None, [KEY]).for_owner
    assert masker.mask(f"{MARKER}, {KEY}") == f"{MARKER}, {SECRET}"


@pytest.mark.parametrize(("count", "read_at_first"), [(28, 28), (29, 0)])
def test_a_tree_is_read_ahead_only_if_all_of_it_can_be(tmp_path, monkeypatch, count, read_at_first):
    line, read = "assert solve(48213) == 77104", []
    tree = tree_with(tmp_path, {f"{number}.py": line for number in range(count)})
    monkeypatch.setattr(tree, "read", lambda path: read.append(path) or line.encode())
    masker = build_masker(task_with({"test_hidden.py": line}), tree, [])
    assert len(read) == read_at_first
    assert masker.mask(line) == line
