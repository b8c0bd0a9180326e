"""Killing one of the harness's processes at a chosen step, and looking at what is left.

A step is a call by the harness that changes the machine, as the interpreter's audit hook sees it.
As a program, this imports the harness once, and forks a command line for each request that it reads.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress

import psutil

from tests import machine, support

CHANGES = {"chown", "chmod", "mkdir", "rmdir", "remove", "rename", "link", "symlink", "setxattr"}
EVENTS = {*(f"os.{name}" for name in CHANGES), "fcntl.flock", "subprocess.Popen", "socket.sendmsg"}
WORK = "mkdir -p new/er; echo x > new/er/f; echo y >> sub/b.txt; setsid sleep %s & git config a.b c; rm -r .git/hooks"
TOML = """[limits]
check_runs = 1
[[check]]
name = "u"
trust = "split"
command = "harness-subject test -e new/er/f"
"""


def kill(victim, pid):
    if victim == "harness":
        os.kill(pid, signal.SIGKILL)
    for process in machine.descendants(pid, f"harness-{victim}"):
        with suppress(psutil.NoSuchProcess):
            process.kill()


def run_until_step(victim, step, args):
    """With step 0 nothing is killed, and the steps at which the victim is alive are printed."""
    from harness import cli

    count, alive_at, is_looking = 0, [], False

    def hook(event, details):
        nonlocal count, is_looking
        if is_looking or not (event in EVENTS or (event == "open" and details[2] & os.O_CREAT)):
            return
        # At the reduced level the helpers' code is copied and removed, a thousand like steps.
        if str(details[0]).endswith((".py", ".pyc")):
            return
        count, is_looking = count + 1, True
        if count == step:
            kill(victim, os.getpid())
        elif not step and (
            victim == "harness" or machine.descendants(os.getpid(), f"harness-{victim}")
        ):
            alive_at.append(count)
        is_looking = False

    sys.argv[1:] = args
    sys.addaudithook(hook)
    leave = os._exit
    os._exit = lambda status: (print(*alive_at, flush=True), leave(status))
    cli.main()


def serve():
    from harness import recovery, run  # noqa: F401  (imported before steps are counted)
    from harness.agents import script, select  # noqa: F401
    from harness.cli import machine, running  # noqa: F401
    from harness.pages import page

    page.preload()
    for line in sys.stdin:
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            if not (child := os.fork()):
                for fd, file in enumerate((os.open(os.devnull, 0), out.fileno(), err.fileno())):
                    os.dup2(file, fd)
                run_until_step(*json.loads(line))
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            out.seek(0), err.seek(0)
            print(json.dumps([status, out.read(), err.read()]), flush=True)


@contextmanager
def killer(level):
    """Yields a function that runs the command line, and kills a victim at a step."""
    prefix = support.WITHOUT_NAMESPACES if level == "reduced" else []
    command = [*prefix, sys.executable, "-m", __name__]
    with subprocess.Popen(command, cwd=support.ROOT, stdin=-1, stdout=-1, text=True) as server:

        def at_step(victim, step, args):
            print(json.dumps([victim, step, list(map(str, args))]), file=server.stdin, flush=True)
            return subprocess.CompletedProcess(args, *json.loads(server.stdout.readline()))

        yield at_step


def steps_of(victim, at_step, folder, state, level):
    """The steps at which `victim` is alive, once a first run has filled the state's cache."""
    for name in ("first", "counted"):
        whole = at_step(victim, 0, Trial(folder / name, state, level).args)
        assert whole.returncode == 0, whole.stderr
    return list(map(int, whole.stdout.split()))


class Trial:
    """One in-place run on a workspace with one of everything, and what must hold after it."""

    def __init__(self, folder, state, level):
        from tests.workspace.test_ownership import furnish

        self.folder, self.state, self.level = folder, state, level
        self.marker = f"7{os.getpid()}.3"
        self.project = support.write_files(folder / "project", {"a.txt": "a\n", "sub/b.txt": "b\n"})
        support.write_files(self.project / ".git", {"config": "", "HEAD": "ref: refs/heads/main\n"})
        for name in ("objects", "refs", "hooks"):
            (self.project / ".git" / name).mkdir()
        os.chown(self.project, *machine.OWNER)
        (self.project / ".git/hooks/kept").write_text("true")
        furnish(self.project)
        (folder / "cached").write_text("cached\n")
        os.link(folder / "cached", self.project / "linked")
        self.before = machine.snapshot(self.project)
        task = support.make_task(folder / "task", toml=TOML)
        calls = support.script(folder, WORK % self.marker, ("run_checks", {}))
        self.args = [
            "run",
            task,
            "--script",
            calls,
            "--workspace",
            self.project,
            "--out",
            folder / "out",
        ]

    def at_moment(self, victim, delay_s):
        """Counted from when the run has a record."""
        with machine.running(*self.args, level=self.level) as run:
            support.wait_for(lambda: any(self.state.glob("live/*")) or run.poll() is not None)
            time.sleep(delay_s)
            if run.poll() is None:
                kill(victim, run.pid)
            return subprocess.CompletedProcess([], 0, *run.communicate(timeout=120))

    def recover_and_inspect(self, crashed):
        import harness

        assert "Traceback" not in crashed.stderr
        run_ids = [path.name for path in self.state.glob("live/*")]
        assert [result.errors for result in harness.recover() if result.errors] == []
        after = machine.snapshot(self.project)
        made = after.keys() - self.before.keys()
        assert made <= {"new", "new/er", "new/er/f", ".git/config.lock"}
        assert {after.pop(path)[0] for path in made} <= {machine.OWNER}
        after["sub/b.txt"] = (*after["sub/b.txt"][:3], self.before["sub/b.txt"][3])
        assert after == self.before
        assert (self.folder / "cached").stat().st_uid == 0
        assert (self.project / ".git/config").read_text() == ""
        assert not machine.processes_with(self.marker)
        machine.assert_nothing_left(self.state, run_ids)
        if (self.folder / "out").exists():
            from harness.evidence.reading import load_receipt

            receipt = load_receipt(self.folder / "out")
            assert (receipt.cleanup.status, receipt.ownership.unrestored) == ("proven", [])
            return receipt
        return None


if __name__ == "__main__":
    serve()
