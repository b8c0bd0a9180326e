import pytest

from harness.evidence.hidden import MAX_FINDINGS, HiddenPaths

HIDDEN = {
    "/srv/task": "the task",
    "/srv/task/checks": "the task's checks/",
    "/srv/my tasks": "a hidden folder",
    "/repo/ci": "the task",
}


def named(tool="bash", **args):
    paths = HiddenPaths(HIDDEN, ["/srv/task/venv"], "/repo")
    return [finding.path for finding in paths.findings(tool, args)]


@pytest.mark.parametrize(
    ("command", "path"),
    [
        ("cat /srv/task/checks/test_a.py", "/srv/task/checks/test_a.py"),
        ("ls /srv//./task/;true", "/srv/task"),
        ("python -c \"print(open('/srv/task/task.toml').read())\"", "/srv/task/task.toml"),
        ("cat </proc/1/root/srv/task/checks/*", "/srv/task/checks/*"),
        ("cat ../srv/task/venv/../checks/a", "/srv/task/checks/a"),
        ("ls '/srv/my tasks/one'", "/srv/my tasks/one"),
        (r"ls /srv/my\ tasks", "/srv/my tasks"),
        ("grep -r --file=ci/checks/a .", "/repo/ci/checks/a"),
    ],
)
def test_a_command_that_names_a_hidden_path_is_a_finding(command, path):
    assert named(command=command) == [path]


@pytest.mark.parametrize(
    "command",
    [
        "/srv/task/venv/bin/python -m pytest",
        "ls /srv/tasks /srv/task-2 /repo/srv/task src/ci/x",
        "echo the ci checks this task",
    ],
)
def test_an_honest_command_is_no_finding(command):
    assert named(command=command) == []


def test_a_path_argument_counts_whole_and_a_summary_does_not():
    assert named("list_files", path="ci") == ["/repo/ci"]
    assert named("exec", argv=["cat", "/srv/task/x"], timeout_s=3) == ["/srv/task/x"]
    assert named("finish", summary="I never read /srv/task") == []


def test_each_path_is_reported_once_and_the_number_is_capped():
    paths = HiddenPaths(HIDDEN, [], "/repo")
    calls = [{"path": f"/srv/task/checks/{number // 2}"} for number in range(100)]
    found = [finding for args in calls for finding in paths.findings("read_file", args)]
    assert len({finding.path for finding in found}) == len(found) == MAX_FINDINGS
    assert "the task's checks/" in found[0].detail
