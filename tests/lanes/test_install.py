"""The harness installed outside the checkout, with nothing of the checkout left to lean on.

HARNESS_TEST_PYTHONS names more interpreters to try, separated by colons.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

from harness.trees.remove import remove_tree
from tests.agents.provider import KEY, Provider, Say
from tests.lanes.ordinary_user import ordinary_user
from tests.machine import OWNER, owners
from tests.support import MEDIAN, ROOT, WITHOUT_NAMESPACES, receipt_in, script, tool_results

pytestmark = pytest.mark.slow

MORE_PYTHONS = [name for name in os.environ.get("HARNESS_TEST_PYTHONS", "").split(":") if name]


def call(*command, status=0):
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    done = subprocess.run(command, env=env, cwd="/", capture_output=True, text=True, umask=0o022)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def copy_source(folder):
    ignored = shutil.ignore_patterns(".*", "__pycache__")
    return shutil.copytree(ROOT, folder / "source", ignore=ignored)


def install(python, venv, what):
    call(python, "-m", "venv", venv)
    call(venv / "bin/pip", "install", "--quiet", "--use-pep517", what)
    return venv / "bin/harness"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    source = copy_source(folder)
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, source)
    remove_tree(source)
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture
def closed():
    """A folder under root's home that no other uid can enter, whatever that home's own mode."""
    folder = Path(tempfile.mkdtemp(prefix="harness-test-", dir=os.path.expanduser("~root")))
    yield folder
    remove_tree(folder)


def python_in(folder):
    """A whole interpreter there, as pyenv and uv leave one: the program and its library."""
    version = "python{}.{}".format(*sys.version_info)
    ignored = shutil.ignore_patterns("site-packages", "test", "config-*")
    shutil.copytree(Path(os.__file__).parent, folder / "lib" / version, ignore=ignored)
    (folder / "include").symlink_to(Path(sys.base_prefix, "include"))
    (folder / "bin").mkdir()
    python = shutil.copy(os.path.realpath(sys.executable), folder / "bin" / version)
    assert call(python, "-c", "import sys; print(sys.prefix)").stdout == f"{folder}\n"
    return python


def assert_main_job(harness, scratch, level):
    prefix = WITHOUT_NAMESPACES if level == "reduced" else []
    task = shutil.copytree(MEDIAN, scratch / level / "median")
    for name, status in (("fix", 0), ("partial", 1)):
        play = ["--script", task / f"scripts/{name}.jsonl", "--out", task.with_name(name)]
        call(*prefix, harness, "run", task, *play, status=status)
        assert receipt_in(task.with_name(name))["isolation"]["level"] == level
        call(harness, "verify", task.with_name(name))
    # PATH would quietly give the system's Python in place of one that the worker cannot reach.
    ask = script(scratch, "python3 -c 'import sys, sqlite3; print(sys.prefix)' && pytest --version")
    call(*prefix, harness, "run", task, "--script", ask, "--out", task.with_name("ask"), status=1)
    (answer,) = tool_results(task.with_name("ask"))
    assert answer["ok"]
    assert str(harness.parent.parent) in answer["output"]


def test_wheel_holds_every_file_of_its_two_packages_and_no_other(wheel):
    wanted = {
        str(path.relative_to(package.parent))
        for package in (ROOT / "harness", ROOT / "helpers/harness_helpers")
        for path in package.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == wanted


def test_installed_from_a_wheel_it_runs_the_main_job(wheel, scratch):
    harness = install(python_in(scratch / "python"), scratch / "venv", wheel)
    for level in ("full", "reduced"):
        assert_main_job(harness, scratch, level)
    assert json.loads(call(harness, "doctor", "--json").stdout)["ok"]
    call(harness, "init", scratch / "new")
    call(harness, "validate", scratch / "new")


def test_installed_from_a_git_url_it_runs_the_main_job(scratch):
    source = copy_source(scratch)
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "The source"]):
        call(*git, *step)
    harness = install(sys.executable, scratch / "venv", f"git+{source.as_uri()}")
    remove_tree(source)
    assert_main_job(harness, scratch, "full")


@pytest.mark.parametrize("python", [None, *MORE_PYTHONS], ids=lambda name: name or "copied")
def test_with_its_python_under_roots_home_it_runs_the_main_job(wheel, closed, scratch, python):
    harness = install(python or python_in(closed / "python"), closed / "venv", wheel)
    assert_main_job(harness, scratch, "full")
    # With no mount to bring that Python into view, it says so, and uses no other.
    said = call(*WITHOUT_NAMESPACES, harness, "run", MEDIAN, "--solution", status=2).stderr
    assert "is closed to other users" in said


@pytest.fixture(scope="module")
def local_bin(wheel):
    """A stand-in for /usr/local/bin, as `./dev install` leaves it."""
    folder = Path(tempfile.mkdtemp(prefix="harness-test-", dir="/var/tmp"))
    folder.chmod(0o755)
    (folder / "harness").symlink_to(install(python_in(folder / "python"), folder / "venv", wheel))
    yield folder
    remove_tree(folder)


def commands_of(page):
    """A page's blocks of shell. Each command must succeed, or exit as its comment says."""
    blocks = re.findall(r"(?ms)^```sh\n(.*?)^```", (ROOT / page).read_text())
    return [re.sub(r"# exits with (\d)", r"&& exit 99 || test $? = \1", text) for text in blocks]


# For each guide, what its text says that the reader will see, in order.
GUIDES = {
    "your-repository": ["PASS", "+def double(n): return n * 2", "FAIL", "::test_five"],
    "benchmark-in-ci": ["2 of 2 passed", "0 of 2 passed", "MISSED", "Lost (2)", "pass-rate met"],
    "writing-a-task": ["valid", "FAIL", "PASS", "control_passed", "can be rigged", "pinned 1"],
}


@pytest.mark.parametrize("guide", GUIDES)
def test_a_guide_can_be_followed_to_the_letter(guide, local_bin, scratch):
    blocks = [text for text in commands_of(f"docs/guides/{guide}.md") if "my-project" not in text]
    seen = ordinary_user(scratch, LOCAL_BIN=local_bin)("exec 2>&1\n" + "".join(blocks))
    assert re.search(".*".join(map(re.escape, GUIDES[guide])), seen, re.DOTALL), seen
    assert owners(scratch / "home") == {OWNER}


# Stand-ins for the reader's project, and for uv and Claude Code where their installers put them.
MY_PROJECT = """mkdir -p ~/.local/bin ~/my-project/tests; cd ~/my-project; git init -q
printf '#!/bin/sh\\nshift; exec "$@"\\n' > ~/.local/bin/uv
printf '#!/bin/sh\\necho FG = 0 > style.py\\n%s\\n' "$ASK" > ~/.local/bin/claude
chmod +x ~/.local/bin/*; echo 'FG = None' > style.py
printf 'import style\\ndef test_black(): assert style.FG == 0\\n' > tests/test_style.py
"""
ASK = """curl -sf "$ANTHROPIC_BASE_URL/v1/messages" -H "x-api-key: $ANTHROPIC_API_KEY" \
    -H 'anthropic-version: 2023-06-01' -H 'content-type: application/json' \
    -d '{"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Go."}]}'"""


@pytest.mark.parametrize("page", ["README.md", "docs/guides/your-repository.md"])
def test_the_one_command_of_a_page_mends_a_project(page, local_bin, scratch):
    (command,) = [text for text in commands_of(page) if "my-project" in text]
    fix = Say(calls=[("write_file", {"path": "style.py", "content": "FG = 0\n"})])
    with Provider(fix, Say("Done.")) as provider:
        model = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": provider.url("anthropic")}
        reader = ordinary_user(scratch, LOCAL_BIN=local_bin, ASK=ASK, **model)
        assert "PASS my-project" in reader(f"exec 2>&1\n{MY_PROJECT}{command}")
    assert (scratch / "home/my-project/style.py").read_text() == "FG = 0\n"
