"""A new task that already validates, for its author to change."""

import os
from pathlib import Path

from harness.errors import Refusal, describe
from harness.trees.ownership import give, invoker, make_folders

FILES = {
    "task.toml": """\
schema = 1

[limits]
steps = 100
wall_s = 1800
check_runs = 0  # how often the agent may ask for the verdict while it works

[[check]]
name = "unit"
pytest = ["test_hidden.py"]  # or: python = "check.py"   or: command = "sh verify.sh"
trust = "split"  # the agent's code runs in a sandbox of its own, and never sees checks/
objects = false  # true lets that code return its own objects, as well as plain data
timeout_s = 60
# With trust = "shared", keep the next line. It runs the tests again with wrong expected values, and
# fails work that passes those too.
control = true
""",
    "prompt.md": """\
Write `initials(name)` in names.py. It returns the first letter of each word, in capitals, so that
"Ada Lovelace" gives "AL". It raises ValueError for a name with no words.
""",
    "workspace/names.py": """\
def initials(name):
    raise NotImplementedError
""",
    "checks/test_hidden.py": """\
import pytest

from names import initials


def test_letters_are_capitalised():
    assert initials("grace brewster hopper") == "GBH"


def test_spare_blanks_are_ignored():
    assert initials("  Alan   Turing ") == "AT"


def test_blank_name_is_refused():
    with pytest.raises(ValueError):
        initials("   ")
""",
    "solution/names.py": """\
def initials(name):
    words = name.split()
    if not words:
        raise ValueError("the name has no words")
    return "".join(word[0].upper() for word in words)
""",
}


def create_task(folder: Path) -> list[str]:
    """Write the task in `folder`, for whoever invoked the harness. Nothing is overwritten."""
    folder = Path(os.path.realpath(folder))
    for name in dict.fromkeys(path.partition("/")[0] for path in FILES):
        if os.path.lexists(folder / name):
            raise Refusal(f"{folder / name}: already exists. Name a new folder for the task.")
    try:
        owner = invoker(folder)
        for name, text in FILES.items():
            make_folders((folder / name).parent, owner)
            with open(folder / name, "x", encoding="utf-8") as file:
                if os.geteuid() == 0:
                    give(file.fileno(), owner)
                file.write(text)
    except OSError as error:
        raise Refusal(f"{describe(error)}. Name a folder that can be written.") from None
    return list(FILES)
