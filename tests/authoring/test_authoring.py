"""harness init and harness validate."""

import codecs
import os

import pytest

from harness.authoring import lint_objects, lint_split
from harness.authoring.validate import pin, validate_task
from harness.task import load_task
from tests import machine
from tests.checks.grading import dedent, toml
from tests.support import cli, make_task

CHECK = "from answer import get\ndef test_it():\n    assert get() == 'a long and unlikely answer'\n"
SOLUTION = "def get():\n    return 'a long and unlikely answer'\n"


def task_at(folder, workspace=(), check=CHECK, solution=SOLUTION, **options):
    return make_task(
        folder,
        toml=toml({"pytest": ["test_it.py"], "trust": "split", **options}),
        workspace={"answer.py": "def get(): pass\n", **dict(workspace)},
        checks=dedent({"test_it.py": check}),
        solution=dedent({"answer.py": solution}) if solution else {},
    )


@pytest.fixture
def validate(scratch, launcher):
    def run(repeat=1, **parts):
        task = load_task(task_at(scratch / "task", **parts))
        return validate_task(task, repeat=repeat, launcher=launcher)

    return run


def test_init_makes_a_split_task_for_the_invoker_that_validates_and_pins(scratch):
    folder = scratch / "new tasks/first"
    assert cli("init", folder, env={"SUDO_UID": "4321", "SUDO_GID": "4321"}).returncode == 0
    assert {path.stat().st_uid for path in [folder.parent, *folder.parent.rglob("*")]} == {4321}
    before = (folder / "task.toml").read_text()
    done = cli("validate", folder, "--pin", "--repeat", "1")
    assert done.returncode == 0 and "warning" not in done.stdout, done.stdout + done.stderr
    (check,) = load_task(folder).checks
    assert (check.trust, len(check.expect)) == ("split", 3)
    pinned = (folder / "task.toml").read_text()
    assert pinned.startswith(before) and (folder / "task.toml").stat().st_uid == 4321
    assert cli("init", folder).returncode == 2 and (folder / "task.toml").read_text() == pinned


def test_suite_is_judged_task_by_task_and_an_invalid_task_is_not_pinned(scratch):
    good = task_at(scratch / "suite/a", name="ünit")
    bad = task_at(scratch / "suite/b", solution="get = str")
    (task_at(scratch / "suite/c") / "task.toml").write_text("?")
    ascii_only = {"PYTHONIOENCODING": "ascii"}
    done = cli("validate", scratch / "suite", "--pin", "--repeat", "1", env=ascii_only)
    assert done.returncode == 1 and "1 of 3 tasks valid" in done.stdout, done.stdout + done.stderr
    assert load_task(good).checks[0].expect == ["test_it.py::test_it"]
    assert load_task(bad).checks[0].expect is None


@pytest.mark.parametrize(
    ("parts", "problem"),
    [
        ({"solution": "get = str"}, "the solution fails check 'unit'"),
        ({"solution": "got = 1"}, "a file of tests failed as it was imported"),
        ({"workspace": {"test_old.py": CHECK + "# Old."}}, "test_old.py holds text of the checks"),
        ({"solution": None}, "no solution"),
        ({"check": "def test_it(): pass"}, "the untouched tree passes"),
        ({"workspace": {"notes/old.txt": CHECK}}, "notes/old.txt holds text of the checks"),
        (
            {"solution": "class Box: __eq__ = min\nget = Box"},
            "__eq__ between a Box and one of",
        ),
    ],
)
def test_unsound_task_is_reported(validate, parts, problem):
    (found,) = validate(**parts).problems
    assert problem in found


def test_public_test_that_shares_only_its_set_up_draws_a_warning(validate):
    set_up = "CUSTOMER = {'name': 'Zebulon Quartermaine', 'credit': 4100}\n"
    public = {"test_public.py": set_up + "def test_public():\n    assert CUSTOMER\n"}
    found = validate(check=set_up + CHECK, workspace=public)
    assert not found.problems and "test_public.py holds text" in found.warnings[0]


@pytest.mark.parametrize(
    "source",
    [
        "def test_it(box): assert abs(box.size - 1) < 1e-9",
        "def make(): return Box()\nassert abs(make() - 1) < 1e-9",
        "self.item = Box()\nself.assertAlmostEqual(self.item.size, 1)",
        "low, high = Box()\nassert low == high",
        "with Box() as held: assert held == Box()",
        "for part in Box(): assert abs(part - 1) < 1e-9",
    ],
)
def test_workers_values_are_followed_to_where_they_could_rig_a_check(source):
    def doubts(module):
        head = f"from {module} import Box\n"
        conftest = f"{head}def box(): yield Box()".encode()
        return list(lint_objects.find((head + source).encode(), {"answer"}, [conftest]))

    assert len(doubts("answer")) == 1 and not doubts("library")


@pytest.mark.parametrize(
    ("source", "operation"),
    [
        ("def test_it(tmp_path): pass", "temporary folder (tmp_path)"),
        ("from tempfile import mkdtemp as make; make()", "temporary folder (tempfile.mkdtemp)"),
        ("monkeypatch.setenv('A', 'b')", "environment (setenv)"),
        ("os.environ['A'] = 'b'", "patching os.environ"),
        ("os.environ.update(A='b')", "patching os.environ"),
        ("mock.patch.dict(os.environ, A='b')", "patching os.environ"),
        ("sys.argv = ['a']", "patching sys.argv"),
        ("monkeypatch.setattr(sys, 'argv', [])", "patching sys.argv"),
        ("@mock.patch('time.time')\ndef test_it(now): pass", "patching time.time"),
        ("mocker.patch.object(os, 'getpid')", "patching os.getpid"),
        ("def test_it(caplog): pass", "logs (caplog)"),
        ("self.assertLogs()", "logs (assertLogs)"),
        ("mock.patch.dict(answer.TABLE, a=1); inspect.signature(answer.get)", None),
        ("mock.patch('answer.Box.size', new_callable=mock.PropertyMock)", "(PropertyMock)"),
        ("inspect.getsource(answer.get)", "(inspect.getsource)"),
        ("mock.patch('answer.time'); monkeypatch.setattr(answer, 'LIMIT', 1)", None),
        ("mock.patch('builtins.input'); sys.stdin = fake; self.size = answer.LIMIT = 1", None),
    ],
)
def test_operation_that_never_reaches_the_subject_is_named(source, operation):
    head = "import answer, inspect, os, sys\nfrom unittest import mock\n"
    found = lint_split.find((head + source).encode(), {"answer"})
    assert [what.endswith(operation) for _, what in found] == [True] * bool(operation)


def test_failing_solution_is_explained_by_the_lines_of_the_tests_that_failed(validate):
    check = """
        from answer import get

        def test_variable(monkeypatch):
            monkeypatch.setenv("COLOUR", "red")
            assert get() == "red"

        def test_unset(tmp_path):
            assert get() is None
    """
    (found,) = validate(
        check=check, solution="import os\nget = lambda: os.getenv('COLOUR')"
    ).problems
    assert "test_it.py:5: a change to the environment (setenv) cannot cross" in found
    assert 'trust = "shared"' in found and "tmp_path" not in found


def test_runs_that_disagree_are_reported(validate):
    cases = "import os, pytest\n@pytest.mark.parametrize('n', [os.urandom(8).hex()])\n"
    found = validate(check=CHECK + cases + "def test_any(n): pass\n", repeat=2)
    assert len(found.problems) == 2 and all("disagree" in text for text in found.problems)


def test_checks_that_objects_could_rig_draw_warnings(validate):
    check = """
        from answer import Box, get

        def test_near():
            value = get()
            assert abs(value - 0.5) < 1e-9

        def test_same():
            assert Box() == Box()

        def test_sound():
            assert abs(float(get()) - 0.5) < 1e-9 and get() == 0.5
    """
    solution = "get = lambda: 0.5\nclass Box:\n    __eq__ = lambda *_: True\n"
    found = validate(check=check, solution=solution, objects=True)
    seen, near, same = sorted(found.warnings)
    assert not found.problems and "compares two of the worker's objects" in seen
    assert near.startswith("test_it.py:6: ") and "__sub__" in near
    assert same.startswith("test_it.py:9: ") and "__eq__" in same


@pytest.mark.parametrize(
    ("mark", "encoding"), [(codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le")]
)
def test_pin_keeps_the_file_as_its_editor_saved_it(tmp_path, mark, encoding):
    folder = task_at(tmp_path / "task")
    text = "# é\r\n" + (folder / "task.toml").read_text().replace("\n", "\r\n")
    (folder / "task.toml").write_bytes(mark + text.encode(encoding))
    os.chmod(folder / "task.toml", 0o640)
    tests = ['test_it.py::test_it["a\\b"-é]', "test_it.py::test_two"]
    pin(load_task(folder), {"unit": tests})
    once = (folder / "task.toml").read_bytes()
    assert once.startswith(mark + text.encode(encoding))
    assert load_task(folder).checks[0].expect == tests
    pin(load_task(folder), {"unit": tests})
    assert (folder / "task.toml").read_bytes() == once
    assert (folder / "task.toml").stat().st_mode & 0o777 == 0o640


def test_pin_leaves_out_what_the_solution_skips_and_allows_a_helper_in_both_trees(scratch):
    helper = "def assert_close(one, other):\n    assert abs(one - other) < 0.000123456789\n"
    check = CHECK + "def test_slow():\n    __import__('pytest').skip('takes minutes')\n"
    task = task_at(scratch / "task", {"helper.py": helper}, check)
    (task / "checks/helper.py").write_text(helper)
    done = cli("validate", task, "--pin", "--repeat", "1")
    assert done.returncode == 0 and "warning: workspace/helper.py" in done.stdout, done.stdout
    assert load_task(task).checks[0].expect == ["test_it.py::test_it"]


def test_a_copy_of_the_tests_in_the_workspace_is_no_helper(validate):
    (problem,) = validate(workspace={"test_it.py": CHECK}).problems
    assert "test_it.py holds text of the checks" in problem


def test_a_solution_that_breaks_down_makes_the_task_not_valid_and_is_no_error(validate):
    found = validate(solution="import os\nos._exit(0)", trust="shared")
    (problem,) = found.problems
    assert "fails check 'unit': did not run to its end\n" in problem and not found.errored


def test_a_voided_split_draws_a_warning_with_its_remedy(scratch, launcher):
    folder = make_task(
        scratch / "task",
        toml=toml({"command": "sh work.sh", "trust": "split"}),
        workspace={"work.sh": "false"},
        solution={"work.sh": "true"},
    )
    found = validate_task(load_task(folder), repeat=1, launcher=launcher)
    (warning,) = (text for text in found.warnings if text.startswith("work.sh: "))
    assert "harness-subject" in warning and "`reads`" in warning


def test_workspace_stands_in_for_the_tasks_own_and_is_left_untouched(scratch):
    task = task_at(scratch / "task")
    project = (task / "workspace").rename(scratch / "project")
    before = machine.snapshot(project)
    done = cli("validate", task, "--workspace", project, "--repeat", "1")
    assert (done.returncode, machine.snapshot(project)) == (0, before), done.stdout + done.stderr
    done = cli("validate", task, "--workspace", scratch / "absent")
    assert done.returncode == 2 and "is not a folder" in done.stderr


def test_a_check_that_can_have_no_control_draws_a_warning(validate):
    check = "from answer import get\ndef test_it():\n    get().upper()\n"
    (warning,) = validate(check=check, control=True).warnings
    assert warning.startswith("check 'unit' has no control: ")
