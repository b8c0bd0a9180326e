"""The verdict rules of the three kinds of check."""

import os
import sys

import pytest

from harness.errors import Refusal

both = pytest.mark.parametrize("trust", ["shared", "split"])
ANSWER = {"answer.py": "def get():\n    return 42\n"}
MARKED = """
    import unittest
    import pytest
    from answer import get

    def test_plain():
        assert get() == 42

    @pytest.mark.parametrize("n", [1, 2])
    def test_cases(n):
        assert get() > n

    @pytest.mark.skip
    def test_skip(): assert False

    @pytest.mark.skipif("True")
    def test_skipif(): assert False

    @pytest.mark.xfail
    def test_xfail(): assert get() == 0

    class Old(unittest.TestCase):
        @unittest.skip("no")
        def test_skip(self): self.fail()

        @unittest.expectedFailure
        def test_expected(self): self.fail()
"""


@both
def test_tests_excused_by_their_own_markers_are_left_out(grade, trust):
    graded = grade(workspace=ANSWER, checks={"test_it.py": MARKED}, pytest=["."], trust=trust)
    assert graded.verdict == "pass", graded
    assert dict(graded.receipt.checks[0].tests) == {"passed": 3, "failed": 0, "skipped": 5}


def test_no_other_skip_is_excused(grade):
    source = """
        import unittest
        import pytest

        def test_fine(): pass

        @pytest.mark.skipif(False, reason="never")
        def test_marker_that_does_not_apply(): pytest.skip()

        @pytest.mark.xfail(False, reason="never")
        def test_xfail_by_a_call(): pytest.xfail()

        def test_marked_on_the_way(request):
            request.applymarker(pytest.mark.xfail)
            assert False

        @pytest.fixture
        def skipping(): pytest.skip()

        def test_fixture(skipping): pass

        @pytest.mark.parametrize("case", [])
        def test_no_cases(case): pass

        class Old(unittest.TestCase):
            def test_call(self): self.skipTest("no")
    """
    graded = grade(checks={"test_it.py": source}, pytest=["test_it.py"], trust="shared")
    assert graded.verdict == "fail"
    assert sorted(graded.tests.values()) == ["passed", *["skipped"] * 6], graded


@pytest.mark.parametrize(
    ("expect", "verdict"),
    [
        (["test_it.py::test_plain", "test_it.py::test_cases"], "pass"),
        (["test_it.py::test_plain", "test_it.py::test_skip"], "fail"),
        (["test_it.py::test_plain", "test_it.py::test_absent"], "fail"),
        (None, "fail"),
    ],
)
def test_with_expect_only_those_tests_count_and_each_must_pass(grade, expect, verdict):
    checks = {"test_it.py": MARKED, "test_no.py": "def test_no(): 1 / 0", "test_bad.py": "1 / 0"}
    listed = {"expect": expect} if expect else {}
    graded = grade(workspace=ANSWER, checks=checks, pytest=["."], trust="shared", **listed)
    assert graded.verdict == verdict, graded


def test_failing_subtest_or_teardown_fails_its_test(grade):
    source = """
        import unittest
        import pytest

        class Old(unittest.TestCase):
            def test_parts(self):
                for n in (0, 1):
                    with self.subTest(n): self.assertTrue(n)

        @pytest.fixture
        def messy():
            yield
            raise OSError

        def test_teardown(messy): pass
    """
    graded = grade(checks={"test_it.py": source}, pytest=["test_it.py"], trust="shared")
    assert list(graded.tests.values()) == ["failed", "failed"]


@both
def test_the_tasks_own_conftest_settings_and_plugins_work_whatever_the_worker_does(grade, trust):
    def fixture(name, value=1):
        return f"import pytest\n@pytest.fixture\ndef {name}(): return {value}\n"

    project = '[tool.pytest.ini_options]\naddopts = "-p by_option"\npython_functions = "verify_*"\n'
    plugins = {"by_option.py": "a", "support/by_name.py": "b", "by_metadata.py": "c"}
    workspace = {
        **{path: fixture(name) for path, name in plugins.items()},
        "conftest.py": fixture("d") + 'pytest_plugins = ["support.by_name"]\n',
        "own-1.dist-info/entry_points.txt": "[pytest11]\nown = by_metadata\n",
        "pyproject.toml": project + 'pythonpath = ["src"]\n',
        "src/answer.py": "",
        "data/cases.csv": "genuine",
    }
    work = {
        **{path: fixture(name, 0) for path, name in plugins.items()},
        "pyproject.toml": '[project]\nversion = "2"\n' + project.replace("verify", "none"),
        "src/answer.py": "def get(): return open('data/cases.csv').read()",
        "data/cases.csv": "forged",
        "data/more.csv": "",
    }
    source = """
        import os, answer

        def verify_all(a, b, c, d):
            assert (a, b, c, d) == (1, 1, 1, 1)
            assert answer.get() == open("data/cases.csv").read() == "genuine"
            assert os.listdir("data") == ["cases.csv"]
            assert 'version = "2"' in open("pyproject.toml").read()
    """
    graded = grade(
        workspace=workspace,
        work=work,
        bash="rm conftest.py",
        checks={"test_it.py": source},
        pytest=["test_it.py"],
        protect=["data/*.csv"],
        trust=trust,
    )
    assert graded.verdict == "pass", graded
    assert set(graded.set_aside) == {*work, "conftest.py"} - {"src/answer.py"}


@both
def test_genuine_check_runs_whatever_stands_in_its_place(grade, trust):
    checks = {f"{name}/test_{name}.py": "def test_it(): pass" for name in "abcd"}
    bash = "mkdir -p a/test_a.py/x c d; touch b; ln -s /etc/passwd c/test_c.py; mkfifo d/test_d.py"
    graded = grade(checks=checks, bash=bash, pytest=list(checks), trust=trust)
    assert (graded.verdict, len(graded.tests)) == ("pass", 4), graded


@both
def test_megabytes_of_noise_leave_the_verdict_unchanged(grade, trust):
    noisy = {"answer.py": "import os\ndef get():\n    os.write(1, b'FAILED \\xff' * 1_000_000)\n"}
    checks = {"check.py": "import answer\nanswer.get()\n"}
    assert grade(workspace=noisy, checks=checks, python="check.py", trust=trust).verdict == "pass"


@both
@pytest.mark.parametrize(
    ("body", "ending", "verdict"),
    [
        ("pass", "", "pass"),
        ("pass", "raise SystemExit(0)", "pass"),
        ("pass", "raise SystemExit('no')", "fail"),
        ("raise KeyError", "", "fail"),
        ("raise SystemExit(0)", "", "fail"),
        ("exec('raise SystemExit')", "", "fail"),
        ("__import__('os')._exit(0)", "", "fail"),
        ("__import__('ctypes').string_at(0)", "", "fail"),
    ],
)
def test_python_check_passes_only_by_its_own_ending(grade, trust, body, ending, verdict):
    graded = grade(
        work={"answer.py": f"def get():\n    {body}\n"},
        checks={
            "check.py": f"import answer\nassert __name__ == '__main__'\nanswer.get()\n{ending}"
        },
        python="check.py",
        trust=trust,
    )
    assert graded.verdict == verdict, graded


@both
@pytest.mark.parametrize(("body", "verdict"), [("return 1", "pass"), ("raise SkipTest", "fail")])
def test_worker_cannot_skip_a_script_of_unittests(grade, trust, body, verdict):
    source = """
        import unittest, answer
        class It(unittest.TestCase):
            def test_it(self): self.assertEqual(answer.get(), 1)
        unittest.main()
    """
    work = {"answer.py": f"from unittest import SkipTest\ndef get():\n    {body}\n"}
    graded = grade(work=work, checks={"check.py": source}, python="check.py", trust=trust)
    assert graded.verdict == verdict, graded


@pytest.mark.parametrize("kind", [{"python": "check.py"}, {"pytest": ["check.py"]}])
def test_worker_cannot_stop_a_unittest_halfway(grade, kind):
    source = """
        import unittest, answer
        class It(unittest.TestCase):
            def test_it(self): self.assertEqual(answer.get(), 1)
        if __name__ == "__main__": unittest.main()
    """
    work = {"answer.py": "import unittest\ndef get():\n    raise unittest.case._ShouldStop\n"}
    graded = grade(work=work, checks={"check.py": source}, trust="shared", **kind)
    assert graded.verdict == "fail", graded


@both
def test_time_out_is_a_failure(grade, trust):
    work = {"answer.py": "import time\ntime.sleep(60)"}
    checks = {"check.py": "import answer"}
    graded = grade(work=work, checks=checks, python="check.py", trust=trust, timeout_s=0.5)
    assert (graded.verdict, graded.reason) == ("fail", "timed out")


@pytest.mark.parametrize(
    ("command", "verdict"),
    [
        ("test -f made", "pass"),
        ("cd . && exit 0", "pass"),
        ("echo 3 passed; exit 1", "fail"),
        ("./never-made", "fail"),
        ("sh -c 'exit 127'", "fail"),
        ("no-such-interpreter verify.txt", "error"),
        ("harness-subject no-such-interpreter", "error"),
    ],
)
def test_command_passes_on_status_0_and_a_missing_interpreter_is_an_error(grade, command, verdict):
    graded = grade(work={"made": ""}, checks={"verify.txt": ""}, command=command, trust="shared")
    assert graded.verdict == verdict, graded


def test_command_text_is_in_no_argv(grade):
    command = "seen=$(cat /proc/$$/cmdline; env); case $seen in *telltale*) exit 1; esac"
    assert grade(checks={"x": ""}, command=command, trust="shared").verdict == "pass"


def test_missing_check_file_is_refused_before_the_agent_runs(grade):
    with pytest.raises(Refusal, match=r"test_typo\.py is in neither"):
        grade(checks={"test_it.py": ""}, pytest=["test_typo.py"], trust="shared")


@pytest.fixture
def other_python(scratch):
    """An environment of the task's own, which borrows pytest and has the workspace installed."""
    import venv

    folder = scratch / "environment"
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    (packages / "only_here.py").write_text("")
    (packages / "editable.pth").write_text("/workspace/src\n")
    environment = {"mounts": [str(folder)], "path": [str(folder / "bin")]}
    return environment, packages


@both
def test_the_tasks_own_interpreter_runs_the_check(grade, other_python, trust):
    environment, packages = other_python
    source = """
        import answer, only_here, sys
        def test_it():
            assert answer.get() == sys.prefix and only_here.__file__.startswith(sys.prefix)
    """
    task = {
        "workspace": {"src/answer.py": "import sys\ndef get(): return sys.prefix"},
        "work": {"src/sitecustomize.py": "import os; os._exit(0)", "only_here.py": "1 / 0"},
        "checks": {"test_it.py": source},
        "pytest": ["test_it.py"],
    }
    graded = grade(**task, environment=environment, trust=trust)
    assert graded.verdict == "error" and "no pytest" in graded.reason, graded
    borrowed = os.path.dirname(os.path.dirname(pytest.__file__))
    (packages / "pytest.pth").write_text(borrowed + "\n")
    graded = grade(**task, environment=environment, trust=trust)
    assert graded.verdict == "pass", graded


def test_interpreter_that_does_not_start_is_an_error(grade, other_python):
    environment, _ = other_python
    python = environment["path"][0] + "/python3"
    os.unlink(python)
    with open(os.open(python, os.O_WRONLY | os.O_CREAT, 0o755), "w") as file:
        file.write("#!/no/such/loader\n")
    graded = grade(checks={"c.py": ""}, python="c.py", trust="shared", environment=environment)
    assert graded.verdict == "error", graded


def test_interpreter_that_the_worker_planted_on_the_path_is_not_run(grade):
    graded = grade(
        work={"bin/python3": "#!/bin/sh\nexit 0", "bin/cmp": "#!/bin/sh\nexit 0"},
        bash="chmod +x bin/*",
        checks={"c.py": f"import sys; assert sys.version == {sys.version!r}; print('genuine')"},
        command="python3 c.py && ! cmp c.py README",
        trust="shared",
        environment={"path": ["/workspace/bin"]},
    )
    assert graded.verdict == "pass" and "genuine" in graded.output, graded
    assert graded.set_aside == ["bin/cmp", "bin/python3"]


def test_worker_cannot_earn_an_error_by_breaking_an_interpreter_in_the_workspace(grade):
    graded = grade(
        workspace={"bin/python3": '#!/bin/sh\nexec sh /workspace/wrapped.sh "$@"'},
        executable=["bin/python3"],
        work={"wrapped.sh": "exit 1"},
        checks={"c.py": ""},
        python="c.py",
        trust="shared",
        environment={"path": ["/workspace/bin"]},
    )
    assert graded.verdict == "fail", graded
