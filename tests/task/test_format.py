import pytest

from harness import Refusal, load_task
from harness.task.suite import find_tasks
from tests.support import TRUE_CHECK, make_task


@pytest.mark.parametrize(
    ("toml", "said"),
    [
        ("[limits]\nstep = 3\n" + TRUE_CHECK, "limits.step: unknown key. Did you mean 'steps'"),
        ("steps = 3\n" + TRUE_CHECK, "Move it under [limits]"),
        ("[limits]\nsteps = 0\n" + TRUE_CHECK, "limits.steps: must be greater than 0"),
        ('[limits]\nwall_s = "1"\n' + TRUE_CHECK, "limits.wall_s"),
        ("[limits]\nwall_s = nan\n" + TRUE_CHECK, "limits.wall_s"),
        ('[environment]\nnetwork = ["x"]\n' + TRUE_CHECK, "'x' is not \"host:port\""),
        ('[environment]\nmounts = ["opt"]\n' + TRUE_CHECK, "Start it with /"),
        ('[[check]]\nname = "u"\ncommand = "true"', "check[1].trust: is required"),
        ('[[check]]\nname = "u"\ntrust = "split"', "exactly one of"),
        ('[[check]]\nname = "u"\ntrust = "split"\npytest = ["t.py"]\nexpect = []', "expect = []"),
        ('[[check]]\nname = "u"\ntrust = "split"\npython = "../t.py"', "leaves the workspace"),
        (TRUE_CHECK + "objects = true", 'needs trust = "split"'),
        (TRUE_CHECK * 2, "two checks are named"),
        ("schema = 2\n" + TRUE_CHECK, "upgrade the harness"),
        ("", "at least one [[check]]"),
        ("".join(f"k{n} = 1\n" for n in range(150)) + TRUE_CHECK, "50 more faults are not shown"),
        ("name = ", "not valid TOML"),
        ("a = " + "[" * 100_000, "task.toml"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named_with_its_file_and_key(scratch, toml, said):
    with pytest.raises(Refusal) as refusal:
        load_task(make_task(scratch, toml=toml))
    assert f"{scratch}/task.toml" in str(refusal.value)
    assert said in str(refusal.value)


def test_a_link_may_stay_in_the_task_and_may_not_leave_it(scratch):
    task = make_task(scratch / "task", checks={"real.py": "x = 1"})
    (task / "checks/alias.py").symlink_to("real.py")
    assert load_task(task).check_files["alias.py"].data == b"x = 1"
    (task / "checks/out").symlink_to("/etc/passwd")
    with pytest.raises(Refusal, match="leaves the task"):
        load_task(task)


def test_a_suite_has_tasks_at_any_depth_but_none_inside_a_task(scratch):
    wanted = [make_task(scratch / name) for name in ("a", "b/c/d")]
    make_task(scratch / "a/workspace/inner")
    make_task(scratch / ".git/x")
    (scratch / "b/loop").symlink_to(scratch)
    assert find_tasks(scratch) == wanted
