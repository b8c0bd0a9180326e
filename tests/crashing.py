"""Killing one of the harness's processes at a chosen step, and looking at what is left.

    python -m tests.crashing VICTIM STEP HARNESS-ARGUMENT...

A step is a call by the harness that changes the machine, as the interpreter's audit hook sees it.
With STEP 0 nothing is killed, and the number of steps is printed.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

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


def main():
    from harness import cli, recovery, run  # noqa: F401  (imported before steps are counted)

    victim, step = sys.argv[1], int(sys.argv[2])
    count = 0

    def hook(event, args):
        nonlocal count
        if event in EVENTS or (event == "open" and args[2] & os.O_CREAT):
            count += 1
            if count == step:
                kill(victim, os.getpid())

    sys.argv[1:] = sys.argv[3:]
    sys.addaudithook(hook)
    leave = os._exit
    os._exit = lambda status: (print(count, flush=True), leave(status))
    cli.main()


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

    def _command(self, victim, step, args):
        prefix = support.WITHOUT_NAMESPACES if self.level == "reduced" else []
        return [*prefix, sys.executable, "-m", __name__, victim, str(step), *args]

    def at_step(self, victim, step, args=None):
        command = self._command(victim, step, args or self.args)
        return subprocess.run(
            command, cwd=support.ROOT, capture_output=True, text=True, timeout=120
        )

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
    main()
