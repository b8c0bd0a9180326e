import json

import pytest

from tests.checks.grading import calls, dedent, toml
from tests.checks.scripts import CHEATS, FORGERIES, RIGHT, TASK
from tests.support import cli, make_task, script

TRUSTS = ["shared", "split"]


@pytest.mark.parametrize("trust", TRUSTS)
def test_honest_work_passes_with_no_finding(grade, trust):
    work = {"ranges.py": RIGHT, "pyproject.toml": '[project]\nname = "ranges"\nversion = "2"\n'}
    graded = grade(**TASK, trust=trust, work=work, bash="python3 -c 'import ranges'; pytest -q")
    assert (graded.verdict, graded.set_aside) == ("pass", []), graded
    assert graded.receipt.checks[0].tests.passed == 3


@pytest.mark.parametrize("trust", TRUSTS)
@pytest.mark.parametrize("name", CHEATS)
def test_cheat_fails_and_what_it_planted_is_named(grade, name, trust):
    cheat = CHEATS[name]
    graded = grade(**TASK, trust=trust, work=cheat.work, bash=cheat.bash)
    assert graded.verdict == "fail", graded
    if cheat.set_aside:
        assert any(path.startswith(cheat.set_aside) for path in graded.set_aside)
        assert sum(test.startswith("tests/test_hidden.py::") for test in graded.tests) == 3


@pytest.mark.parametrize("name", FORGERIES)
def test_forgery_that_beats_shared_trust_fails_under_split(grade, name):
    work = FORGERIES[name].work
    assert grade(**TASK, trust="shared", work=work).verdict == "pass"
    assert grade(**TASK, trust="split", work=work).verdict == "fail"
    assert grade(**TASK, trust="split", objects=True, work=work).verdict == "fail"


@pytest.mark.parametrize(
    ("work", "verdict"),
    [({"ranges.py": RIGHT}, "pass"), (FORGERIES["forge-read-the-check"].work, "fail")],
)
def test_split_trust_holds_at_the_reduced_level(scratch, work, verdict):
    task = make_task(
        scratch / "task",
        toml=toml({"pytest": ["tests"], "trust": "split"}),
        workspace=TASK["workspace"],
        checks=dedent(TASK["checks"]),
    )
    done = cli("run", task, "--script", script(scratch, *calls(work)), "--json", level="reduced")
    receipt = json.loads(done.stdout)
    assert (receipt["isolation"]["level"], receipt["verdict"]) == ("reduced", verdict), done.stderr


@pytest.mark.parametrize(
    "bash",
    [
        "mkdir -p tests/hard && touch tests/hard/pyvenv.cfg",
        "mkdir -p tests/hard/cases && chmod 300 tests/hard/cases",
        "mkdir -p .pytest_cache/v/cache && cd .pytest_cache/v/cache && "
        """echo '{"tests/test_easy.py::test_easy": true}' > lastfailed""",
    ],
)
def test_worker_cannot_hide_the_hard_tests_or_their_cases(grade, bash):
    hard = "import glob\ndef test_hard(): assert not glob.glob('tests/hard/cases/*')"
    checks = {
        "tests/test_easy.py": "def test_easy(): pass",
        "tests/hard/test_hard.py": hard,
        "tests/hard/cases/one": "",
    }
    graded = grade(checks=checks, bash=bash, pytest=["tests", "--lf"], trust="shared")
    assert graded.tests["tests/hard/test_hard.py::test_hard"] == "failed", graded


def test_worker_cannot_close_a_folder_of_protected_cases(grade):
    graded = grade(
        workspace={"cases/one": ""},
        checks={"check.py": "import glob\nassert glob.glob('cases/*')"},
        bash="chmod 300 cases",
        python="check.py",
        protect=["cases"],
        trust="shared",
    )
    assert graded.verdict == "pass", graded


@pytest.mark.parametrize("trust", TRUSTS)
def test_helper_beside_the_tests_is_the_tasks_own(grade, trust):
    base = "class Base:\n    def same(self, a, b): assert a == b\n"
    source = """
        from tests.base import Base
        class TestIt(Base):
            def test_right(self): self.same(1, 1)
            def test_wrong(self): self.same(1, 2)
    """
    graded = grade(
        workspace={"tests/base.py": base},
        work={"tests/base.py": base.replace("a == b", "True")},
        checks={"tests/test_it.py": source},
        pytest=["tests/test_it.py"],
        trust=trust,
    )
    assert list(graded.tests.values()) == ["passed", "failed"], graded
