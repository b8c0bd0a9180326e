import pytest

from harness import Refusal, load_task
from tests.support import TRUE_CHECK, make_task

TWO = TRUE_CHECK + '[[check]]\nname = "a.b"\npytest = ["t.py"]\ntrust = "split"\nexpect = ["x"]\n'


@pytest.mark.parametrize(
    ("setting", "read", "value"),
    [
        ("limits.wall_s=28800", lambda t: t.limits.wall_s, 28800),
        ("name=1.10", lambda t: t.name, "1.10"),
        ("environment.env.DEBUG=1", lambda t: t.environment.env, {"DEBUG": "1"}),
        ("environment.env.A=b=c", lambda t: t.environment.env, {"A": "b=c"}),
        ("environment.env.A=", lambda t: t.environment.env, {"A": ""}),
        ('environment.env."a.b"="x"', lambda t: t.environment.env, {"a.b": "x"}),
        ("environment.network=host", lambda t: t.environment.network, "host"),
        ("environment.network=a.org:443", lambda t: t.environment.network, ["a.org:443"]),
        ('environment.mounts=["/a", "/b"]', lambda t: t.environment.mounts, ["/a", "/b"]),
        ("environment.mounts=/a", lambda t: t.environment.mounts, ["/a"]),
        ("check.timeout_s=5", lambda t: [c.timeout_s for c in t.checks], [5, 5]),
        ("check.a.b.timeout_s=5", lambda t: [c.timeout_s for c in t.checks], [60, 5]),
        ("check.unit.command=false", lambda t: t.checks[0].command, "false"),
        ("check.unit.command=[ -f a ]", lambda t: t.checks[0].command, "[ -f a ]"),
        ("check.expect=", lambda t: t.checks[1].expect, None),
    ],
)
def test_a_value_is_read_as_its_key_needs(scratch, setting, read, value):
    task = load_task(make_task(scratch, toml=TWO), [setting])
    assert read(task) == value
    assert read(load_task(scratch, task.overrides)) == value
    (scratch / "task.toml").write_bytes(task.toml())
    assert read(load_task(scratch)) == value


def test_keys_that_depend_on_each_other_can_be_set_in_any_order(scratch):
    settings = ["check.objects=true", "check.trust=split"]
    assert load_task(make_task(scratch), settings).checks[0].objects


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("limits.wall=3", "--set limits.wall: unknown key. Did you mean 'wall_s'"),
        ("wall_s=3", "Move it under [limits]"),
        ("limit.steps=3", "Did you mean 'limits'"),
        ("limits.steps=0", "--set limits.steps: must be greater than 0"),
        ("limits.steps=many", "must be a valid integer"),
        ("limits.steps", "has no value"),
        ("=3", "is not a key"),
        ("a." * 10_000 + "b=3", "is not a key"),
        ("check.unit.command.x=1", "no check named 'unit.command'"),
        ("check.unti.timeout_s=5", "Did you mean 'unit'"),
        ("check.objects=true", "with --set: check[1]: objects = true needs"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named_with_its_setting(scratch, setting, said):
    with pytest.raises(Refusal) as refusal:
        load_task(make_task(scratch), [setting])
    assert said in str(refusal.value)


def test_a_run_obeys_it_and_the_file_stays_as_it_is(play, scratch):
    task = make_task(scratch / "task")
    ran = play("echo $A", task=task, args=["--set", "environment.env.A=7"])
    assert ran.outputs == ["7"]
    assert (task / "task.toml").read_text() == TRUE_CHECK
