"""What a check sees of an image, and how a reward, a service and a script are judged."""

import sys

import pytest

from harness import HarnessError, Refusal, SolutionAgent, check_task, run_task
from harness.checks.kinds.reward import read_reward
from harness.regrade import regrade_run
from tests import support
from tests.images.making import (
    PYTHON,
    SYSTEM_CHECK,
    check,
    image_task,
    layer,
    link,
    python_layer,
    sh,
    write_image,
)

REWARD = 'reward = "/logs/verifier"\nchecks_at = "/tests"\n'
VERIFIER = {"test.sh": "grep -q right /app/answer && echo 1 > /logs/verifier/reward.txt; exit 0"}
TEST = "from answer import VALUE\ndef test_value():\n    assert VALUE == 7\n"
PYTEST = '[[check]]\nname = "{0}"\npytest = ["{1}"]\ntrust = "{2}"\n{3}\n'
SCRIPT = 'solution = "script"\n'


def verdicts(receipt):
    return {result.name: result.verdict for result in receipt.checks}


def test_a_check_sees_the_workspace_and_artifacts_or_else_the_whole_system(open_run):
    changed = "test -e /app/new && test -e /srv/site/new && ! test -e /etc/motd"
    own = f"{changed} && test $(stat -c %U /srv/site/new) = ann"
    checks = check(f"{own} && ! test -e /root/new && test -e /home/ann", name="workspace")
    checks += check(f"{own} && test -e /root/new && test -e /people/ann", SYSTEM_CHECK, "system")
    checks += check("touch /app/x /srv/x && echo > /etc/passwd", SYSTEM_CHECK, "writes")
    with open_run(checks, 'artifacts = ["/srv/site", "/etc/motd"]') as run:
        assert [result.verdict for result in run.check()] == ["fail", "fail", "pass"]
        work = "mkdir /srv/site && touch new /srv/site/new /root/new && chown ann /srv/site/new"
        assert sh(run, f"{work} && rm /etc/motd && mv /home /people") == (0, "")
        assert [result.verdict for result in run.check()] == ["pass"] * 3
        assert sh(run, "! test -e x && ! test -e /srv/x && grep -c : /etc/passwd") == (0, "2")
        receipt = run.finish()
    assert receipt.verdict == "pass"
    assert [result.view for result in receipt.checks] == ["workspace", "system", "system"]


def test_tampering_with_the_system_reaches_only_a_check_that_asks_to_see_it(open_run, with_python):
    at = 'checks_at = "/tests"\n'
    checks = PYTEST.format("pristine", "/tests/test_a.py", "shared", at)
    checks += check("python3 /tests/test_a.py", at + SYSTEM_CHECK, "system")
    planted = [
        "/etc/ld.so.preload",
        "/usr/local/bin/python3",
        "/conftest.py",
        "/usr/local/lib/x.pth",
    ]
    checks += check(" && ".join(f"! test -e {path}" for path in planted), name="absent")
    environment = PYTHON.replace('path = ["', 'path = ["/usr/local/bin", "')
    files = {"checks": {"test_a.py": TEST}, "workspace": {"answer.py": "VALUE = 0"}}
    with open_run(checks, environment, with_python, **files) as run:
        work = f"mkdir /usr/local/lib; for f in {' '.join(planted)}; do echo '#!/bin/sh' > $f; done"
        assert sh(run, f"{work}; chmod +x /usr/local/bin/python3") == (0, "")
        assert [result.verdict for result in run.check()] == ["fail", "pass", "pass"]
        assert sh(run, "echo VALUE = 7 > answer.py") == (0, "")
        receipt = run.finish()
    assert (receipt.verdict, receipt.checks[0].tests.passed) == ("pass", 1)
    assert {f.path for f in receipt.findings if f.kind == "system_changed"} == set(planted)


def test_split_trust_holds_in_an_image(open_run, with_python):
    checks = PYTEST.format("over", "test_a.py", "split", "")
    checks += PYTEST.format("apart", "test_a.py", "split", 'checks_at = "/tests"')
    files = {"checks": {"test_a.py": TEST}, "workspace": {"answer.py": "VALUE = 0"}}
    with open_run(checks, PYTHON + 'user = "ann"', with_python, **files) as run:
        assert sh(run, "echo VALUE = 7 > answer.py") == (0, "")
        receipt = run.finish()
    assert [(result.verdict, result.trust) for result in receipt.checks] == [("pass", "split")] * 2


@pytest.mark.parametrize("view", ["", SYSTEM_CHECK])
def test_a_planted_reward_or_verifier_fails(open_run, view):
    verifier = check("sh /tests/test.sh", REWARD + view + "services = true\n")
    with open_run(verifier, checks=VERIFIER) as run:
        plant = "mkdir -p /tests; echo 1 | tee /logs/verifier/reward.txt /logs/verifier/reward.json"
        plant += "; echo 'echo 1 > /logs/verifier/reward.txt' > /tests/test.sh"
        assert (
            sh(run, f"{plant}; (while :; do {plant}; sleep 0.01; done) >/dev/null 2>&1 &")[0] == 0
        )
        (result,) = run.check()
        assert (result.verdict, result.reason) == ("fail", "wrote no reward that can be read")
        assert sh(run, "echo right > answer") == (0, "")
        assert run.finish().verdict == "pass"


def test_a_reward_or_verifier_cannot_be_planted_behind_a_link_of_the_image(
    open_run, scratch, busybox
):
    links = [link("logs", "srv"), link("tests", "srv/tests"), link("work", "app")]
    image = write_image(scratch / "linked", [busybox, layer(links)])
    verifier = check("sh /tests/test.sh", REWARD + SYSTEM_CHECK)
    with open_run(verifier, image=image, checks=VERIFIER) as run:
        plant = "rm /logs /tests; mkdir -p /logs/verifier /tests; cd /logs/verifier"
        plant += (
            "; echo 1 > reward.json; echo 'echo 1 > /logs/verifier/reward.txt' > /tests/test.sh"
        )
        assert sh(run, plant) == (0, "")
        assert [result.verdict for result in run.check()] == ["fail"]
        assert sh(run, "echo right > answer") == (0, "")
        assert run.finish().verdict == "pass"
    with (
        pytest.raises(Refusal, match="reward: /app/logs clashes with /app"),
        open_run(check("true", 'reward = "/work/logs"'), image=image),
    ):
        pass


@pytest.mark.parametrize(("size", "verdict"), [(1, "pass"), (1000, "fail")])
def test_an_artifact_that_is_full_of_attributes_earns_no_error(
    open_run, with_python, size, verdict
):
    fill = f"import os\nfor n in range({size}): os.setxattr('/new/site', f'user.{{n}}', b'')"
    with open_run(None, PYTHON + 'artifacts = ["/new/site"]', with_python) as run:
        assert sh(run, "mkdir -p /new/site") == (0, "")
        # Only some filesystems, ext4 for one, have so little room for them.
        is_full = b"No space left" in run.exec(["python3", "-c", fill]).stderr
        assert run.finish().verdict == (verdict if is_full else "pass")


def test_a_copy_has_only_the_acls_that_the_worker_set(open_run, with_python):
    # A version, then rwx for the owner, the group, the user 1000, the mask and others.
    entries = "".join(f"{tag}000700e8030000" for tag in ("01", "02", "04", "10", "20"))
    give = f"os.setxattr('/srv', 'system.posix_acl_default', bytes.fromhex('02000000{entries}'))"
    has = "python3 -c \"import os; os.getxattr('/srv/{}/file', 'system.posix_acl_access')\""
    checks = check(has.format("old"), name="old") + check(has.format("new"), name="new")
    with open_run(checks, PYTHON + 'artifacts = ["/srv"]', with_python) as run:
        make = "mkdir /srv/{0} && touch /srv/{0}/file"
        work = f'{make.format("old")} && python3 -c "import os; {give}" && {make.format("new")}'
        assert sh(run, work) == (0, "")
        assert verdicts(run.finish()) == {"old": "fail", "new": "pass"}


def test_breaking_a_python_that_the_image_takes_from_the_workspace_earns_no_error(
    open_run, scratch, busybox
):
    links = [link("usr/local/bin/python3", "/app/python"), link("app/python", sys.executable)]
    image = write_image(scratch / "linked", [busybox, python_layer(), layer(links)])
    environment = PYTHON.replace('path = ["', 'path = ["/usr/local/bin", "')
    with open_run(check("python3 -c pass"), environment, image) as run:
        assert [result.verdict for result in run.check()] == ["pass"]
        assert sh(run, "rm python") == (0, "")
        assert run.finish().verdict == "fail"
    with open_run(check("/bin/absent")) as run:
        assert sh(run, "touch new") == (0, "")
        assert run.finish().verdict == "error"


def test_the_receipt_names_a_folder_that_was_emptied_moved_or_made_a_link(open_run):
    with open_run(check("true", SYSTEM_CHECK)) as run:
        work = "rm -r /home /usr/local && mkdir /home /new && mv /root /moved && chmod 700 /srv"
        assert sh(run, f"{work} && ln -s /new /usr/local") == (0, "")
        receipt = run.finish()
    assert {change.path: change.status for change in receipt.image.changes.listed} == {
        "/home": "modified",
        "/moved": "added",
        "/root": "deleted",
        "/usr/local": "modified",
    }
    assert [f.path for f in receipt.findings if f.kind == "system_changed"] == ["/usr/local"]


def test_a_worker_that_removes_the_checks_program_fails_and_earns_no_error(open_run):
    with open_run(check("/bin/true", SYSTEM_CHECK), solution={"a": ""}) as run:
        assert sh(run, "rm -r /bin") == (0, "")
        assert run.finish().verdict == "fail"


@pytest.mark.parametrize(("solves", "verdict"), [("echo right > answer", "fail"), (":", "error")])
def test_a_missing_reward_is_an_error_only_if_the_solution_has_none_either(
    open_run, solves, verdict
):
    verifier = check("sh /tests/test.sh", REWARD + SYSTEM_CHECK + "services = true\n")
    with open_run(verifier, top=SCRIPT, checks=VERIFIER, solution={"solve.sh": solves}) as run:
        assert sh(run, "ls /solution") == (0, "")
        assert run.finish().verdict == verdict


@pytest.mark.parametrize(
    ("files", "reward"),
    [
        ({"reward.txt": b"1\n"}, 1),
        ({"reward.txt": b" 0.25\r\n"}, 0.25),
        ({"reward.txt": b"1", "reward.json": b'{"reward": 0, "speed": 1}'}, 0),
        ({"reward.json": b'{"a": 3, "b": 0}'}, 0.5),
        ({"reward.json": b"1"}, 1),
        ({"reward.json": b'{"a": 1, "b": 0.9999999999999999}'}, 0.9999999999999999),
        ({"reward.json": b'{"a": -%d, "b": -%d, "c": 0.0, "d": 0}' % ((2**1023,) * 2)}, -(2**1022)),
        ({"reward.txt": b"1".ljust(1 << 16)}, 1),
        ({"reward.txt": b"1".ljust((1 << 16) + 1)}, None),
        *(({"reward.txt": text}, None) for text in (b"", b"nan", b"inf", b"yes", b"1" * 70_000)),
        *(
            ({"reward.json": text, "reward.txt": b"1"}, None)
            for text in (b"", b"{}", b'{"a": "1"}', b"[1]", b"1e999", b"[" * 60_000, b"\xff")
        ),
    ],
)
def test_a_reward_is_read_as_harbor_reads_it(files, reward):
    assert read_reward(files) == reward


def test_a_reward_and_a_script_need_no_image(scratch, level):
    folder = "/logs/verifier" if level == "full" else "logs"
    toml = SCRIPT + check(f"cp answer {folder}/reward.txt; exit 3", f'reward = "{folder}"\n')
    solution = {"solve.sh": 'cp "$(dirname "$0")/value" answer', "value": "0.5"}
    task = support.make_task(scratch / "task", toml=toml, solution=solution)
    done = support.cli("run", task, "--solution", "--out", scratch / "out", level=level)
    assert done.returncode == 1, done.stderr
    assert support.receipt_in(scratch / "out")["score"] == 0.5


def test_only_a_check_with_services_reaches_what_the_solution_left_running(
    scratch, tiny, shared_launcher
):
    ask = "wget -qO- http://127.0.0.1 | grep teapot"
    checks = check(ask, name="ended") + check(
        f"{ask} && ! pidof httpd", "services = true\n", "live"
    )
    solve = {"solve.sh": "echo $WORD | tee /srv/index.html; httpd -h /srv"}
    environment = 'solution_env = { WORD = "teapot" }'
    task = image_task(scratch / "task", tiny, checks, environment, SCRIPT, solution=solve)
    receipt = run_task(task, SolutionAgent(), launcher=shared_launcher)
    seen = [(result.name, result.verdict, result.services) for result in receipt.checks]
    assert seen == [("ended", "fail", False), ("live", "pass", True)]
    assert [process.name for process in receipt.cleanup.reaped] == ["httpd"]
    assert "teapot" not in (receipt.folder / "journal.jsonl").read_text()
    assert set(verdicts(check_task(task, launcher=shared_launcher)).values()) == {"fail"}
    with pytest.raises(Refusal, match="saved only its workspace"):
        regrade_run(receipt.folder, out=scratch / "again")


def test_the_agent_starts_once_the_entry_point_is_healthy(open_run, scratch, busybox):
    start = ["sh", "-c", 'sleep 0.2; httpd -h /etc; exec "$@"', "sh"]
    image = write_image(scratch / "served", [busybox], Entrypoint=start)
    health = '[environment.healthcheck]\ncommand = "wget -qO- http://127.0.0.1/motd"\n'
    health += "interval_s = 0.05\nretries = 2\n"
    with open_run(None, f"entrypoint = true\n{health}start_period_s = 60", image) as run:
        assert sh(run, "pidof httpd")[0] == 0
        assert run.finish().verdict == "pass"
    with (
        pytest.raises(HarnessError, match="healthcheck failed 2 times"),
        open_run(None, health, image),
    ):
        pass
