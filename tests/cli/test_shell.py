"""`harness shell`, driven through a pseudo-terminal. tests/lanes/test_shell.py uses tmux."""

import os
import re
import select
import subprocess
import termios
from contextlib import contextmanager

import harness
from tests import machine, support
from tests.support import cli, make_task, script, wait_for


class Terminal:
    def __init__(self, master, slave, process):
        self.master, self.slave, self.process, self.unread = master, slave, process, ""

    def expect(self, pattern):
        def seen():
            while select.select([self.master], [], [], 0)[0]:
                self.unread += os.read(self.master, 1 << 16).decode(errors="replace")
            found = re.search(pattern, self.unread)
            assert found or self.process.poll() is None, self.unread
            return found

        found = wait_for(seen)
        self.unread = self.unread[found.end() :]

    def type(self, keys, then=None):
        os.write(self.master, keys.encode())
        if then:
            self.expect(then)


@contextmanager
def shell(*args, level="full"):
    master, slave = os.openpty()
    termios.tcsetwinsize(master, (24, 80))
    settings = termios.tcgetattr(slave)
    command = ["setsid", "--ctty", *support.command_line("shell", *args, level=level)]
    with subprocess.Popen(command, stdin=slave, stdout=slave, stderr=slave) as process:
        try:
            terminal = Terminal(master, slave, process)
            terminal.expect(r"\$ ")
            yield terminal
            assert termios.tcgetattr(slave) == settings
        finally:
            process.terminate()
            os.close(master)
            os.close(slave)


def test_resizing_ctrl_c_and_job_control_work_and_nothing_is_kept(scratch, level, private_state):
    task = make_task(scratch / "task", workspace={"a": "1"}, checks={"hidden": "2"})
    sleeper = "sh -c 'echo asleep-$((1+1)); exec sleep 600'\n"
    with shell(task, level=level) as terminal:
        terminal.type(f"stty size; cat {task}/checks/hidden\n", r"24 80\s+cat: .*(No such|denied)")
        termios.tcsetwinsize(terminal.master, (50, 132))
        terminal.type("until [ \"$(stty size)\" = '50 132' ]; do :; done; echo $((6*7))\n", "42\r")
        terminal.type(sleeper, "asleep-2")
        terminal.type("\x03", r"\$ ")
        terminal.type("echo status $?\n", "status 130")
        terminal.type(sleeper, "asleep-2")
        terminal.type("\x1a", "Stopped")
        terminal.type("bg; jobs\n", "Running")
        terminal.type("rm a; exit 7\n")
        assert terminal.process.wait(60) == 7
    assert (task / "workspace/a").exists() and not list(private_state.glob("sealed/*"))
    machine.assert_nothing_left(private_state)


def test_the_sandbox_holds_no_descriptor_of_the_users_terminal_and_leaves_it_no_input(scratch):
    with shell(make_task(scratch / "task")) as terminal:
        ours = os.fstat(terminal.slave).st_dev
        terminal.type(f"stat -Lc %d /proc/$$/fd/* | grep -cx {ours}\n", r"\r0\r|\n0\r")
        terminal.type("printf '\\e[6n'; exit\n", r"\x1b\[6n")
        # The terminal answers only once the shell has gone.
        terminal.expect(r"\x1b\[\?25h")
        terminal.type("\x1b[1;1R")
        assert terminal.process.wait(60) == 0
        terminal.type("\n")
        assert os.read(terminal.slave, 100) == b"\n"


def test_a_shell_on_a_run_has_its_work_and_leaves_the_users_folder_alone(scratch, project):
    task = harness.load_task(make_task(scratch / "task"), {"environment.env.SET": "kept"})
    agent = harness.ScriptAgent(script(scratch, "echo worked > a.txt"))
    receipt = harness.run_task(task, agent, workspace=project)
    (project / "a.txt").write_text("the owner's edit\n")
    with shell(receipt.run_id) as terminal:
        terminal.type("echo $(cat a.txt)-$SET; rm -r sub\n", "worked-kept")
        terminal.process.terminate()
        assert terminal.process.wait(60) == 143
    assert (project / "sub").exists() and (project / "a.txt").read_text() == "the owner's edit\n"


def test_without_a_terminal_it_is_refused():
    done = cli("shell", support.MEDIAN, stdin=subprocess.DEVNULL)
    assert (done.returncode, "needs a terminal" in done.stderr) == (2, True)
