"""Large checks are masked from an index on disk, exactly as small ones are from memory."""

import base64
import json
import random
import sys

import pytest

import harness
from harness.evidence import layout, subjects
from harness.evidence.signing import load_signer
from harness.masking import masker, patterns
from harness.masking.masker import build_masker, indexed_checks
from harness.state.cache import Cache
from harness.state.folder import State
from tests.evidence.builders import CHECK, KEY, task_with, tree_with
from tests.machine import in_private_mounts
from tests.masking.disguises import DISGUISES
from tests.support import make_task

CUT = "\n[... 5 bytes cut ...]\n"


@pytest.fixture
def cache(monkeypatch):
    monkeypatch.setattr(masker, "MAX_UNINDEXED_BYTES", 100)
    return Cache(State.open())


def cases(chance, count):
    numbers = (chance.randrange(10 ** chance.randint(1, 40)) for _ in range(count))
    return [f"assert solve({number}) == {number // 7}" for number in numbers]


def test_an_index_masks_what_memory_masks(cache, tmp_path):
    chance = random.Random(19)
    lines = [*cases(chance, 300), *CHECK.splitlines()]
    task = task_with({"test_hidden.py": "\n".join(lines)})
    tree = tree_with(tmp_path, {"given.py": "\n".join(lines[:30])})
    in_memory, masked = build_masker(task, tree, [KEY]), 0
    with indexed_checks(task, cache, lambda: None) as index:
        on_disk = build_masker(task, tree, [KEY], index)
        for _ in range(400):
            line = chance.choice([*chance.sample(lines, 3), *cases(chance, 1), KEY])
            line = chance.choice([str, str, *DISGUISES.values()])(line)
            cut = chance.randrange(len(line) + 1)
            text = chance.choice([line, line[cut:], line[:cut] + CUT, CUT + line[cut:]])
            assert on_disk.mask(text) == in_memory.mask(text)
            assert on_disk.undecided(text.encode()) == in_memory.undecided(text.encode())
            masked += on_disk.mask(text) != text
    assert index and 100 < masked < 400


def test_an_index_is_built_once_and_any_change_builds_another(cache):
    for text, entries in ((CHECK, 1), (CHECK, 1), (CHECK.replace("61403", "71403"), 2)):
        task = task_with({"test_hidden.py": text})
        with indexed_checks(task, cache, lambda: None) as index:
            assert "1403" not in build_masker(task, None, [], index).mask(text)
        assert len(cache.entries()) == entries


def test_a_run_with_an_index_signs_the_digest_of_its_task(cache, scratch):
    task = harness.load_task(make_task(scratch, checks={"test_hidden.py": CHECK}))
    envelope = json.loads((harness.check_task(task).folder / layout.ENVELOPE).read_bytes())
    signed = json.loads(base64.b64decode(envelope["payload"]))["predicate"]["digests"]["task"]
    assert signed == subjects.task_digest(task, load_signer(State.open()))
    assert any(entry.key.startswith("masker-") for entry in cache.entries())


def test_no_line_is_lost_between_the_pieces_of_a_large_file(monkeypatch):
    task = task_with({"cases.py": "\n".join(cases(random.Random(3), 200))})
    (whole,) = (found for *_, found in patterns.file_patterns(task))
    monkeypatch.setattr(patterns, "_PIECE_BYTES", 500)
    pieces = [found for *_, found in patterns.file_patterns(task)]
    assert len(pieces) > 10 and set().union(*pieces) == whole


WRITE_INDEX = """
import os, pathlib
from harness.masking.index import write_index

for count in (10_000, 1):  # First the database does not fit, and then the filter.
    folder = pathlib.Path(os.environ["DISK"])
    try:
        write_index(folder, [("", {b"%064d" % number for number in range(count)})])
    except OSError as error:
        print(error)
    (folder / "patterns.db").unlink()
"""


def test_an_index_that_does_not_fit_names_the_remedy(scratch):
    done = in_private_mounts(
        'mount -t tmpfs -o size=256k disk $DISK; $PYTHON -P -c "$CODE"',
        DISK=scratch,
        PYTHON=sys.executable,
        CODE=WRITE_INDEX,
    )
    assert done.stdout.count("Free some space") == 2, done
