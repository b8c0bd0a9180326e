"""Correct work passes, and wrong work fails, on real test suites and on a busy machine."""

import json
from importlib import metadata

import pytest

from tests.checks.grading import toml
from tests.lanes.public_code import NEEDED, SEVEN, python_with, unpacked
from tests.support import cli, make_task, script

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def python():
    return python_with("libraries-python", *NEEDED)


def run(folder, check, bash, python=None, **files):
    environment = {"mounts": [str(python)], "path": [str(python / "bin")]} if python else {}
    text = toml({"trust": "shared", "timeout_s": 600, **check}, environment)
    task = make_task(folder / "task", toml=text, **files)
    done = cli("run", task, "--script", script(folder, bash), "--json", timeout=1500)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", SEVEN)
def test_a_harmless_change_to_a_library_passes_with_no_expect_and_no_solution(
    scratch, python, name
):
    library = SEVEN[name]
    files = unpacked(name, library.version, python)
    checks = {path: files.pop(path) for path in list(files) if path.startswith(library.tests)}
    source = ["-o", "pythonpath=src"] if any(path.startswith("src/") for path in files) else []
    check = {"pytest": [library.tests, "-o", "addopts=", *source, *library.options]}
    bash = "find . -name __init__.py -exec sh -c 'echo >> $0' {} ';'; echo > NOTES"
    receipt = run(scratch, check, bash, python, workspace=files, checks=checks)
    print(name, receipt["checks"][0]["tests"])
    assert receipt["verdict"] == "pass", receipt["checks"]


@pytest.mark.parametrize("has_own_python", [False, True])
@pytest.mark.parametrize(("value", "verdict"), [(1, "pass"), (2, "fail")])
def test_pytest_itself_can_be_the_code_under_test(scratch, python, has_own_python, value, verdict):
    installed = (path for path in metadata.files("pytest") if path.suffix == ".py")
    workspace = {f"src/{path}": path.read_binary() for path in installed}
    tests = "from _pytest import compat\ndef test_it(): assert compat.added == 1"
    receipt = run(
        scratch,
        {"pytest": ["testing"]},
        f"echo added = {value} >> src/_pytest/compat.py",
        python if has_own_python else None,
        workspace=workspace,
        checks={"testing/test_it.py": tests},
    )
    assert (receipt["verdict"], receipt["checks"][0]["tests"]["skipped"]) == (verdict, 0)


def test_thirty_correct_solutions_at_once_do_not_time_out(scratch):
    busy = "import time, answer\nwhile time.process_time() < 1: pass"
    make_task(
        scratch / "suite/busy",
        toml=toml({"python": "check.py", "trust": "shared", "timeout_s": 10}),
        checks={"check.py": busy},
        solution={"answer.py": ""},
    )
    options = ["--solution", "--repeat", "30", "-j", "30", "--out", scratch / "out"]
    done = cli("bench", scratch / "suite", *options, timeout=900)
    receipts = [json.loads(path.read_text()) for path in (scratch / "out").rglob("receipt.json")]
    assert [receipt["verdict"] for receipt in receipts] == ["pass"] * 30, done.stderr
