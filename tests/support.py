"""Making tasks and scripts, and running the command line at either isolation level."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
MEDIAN = ROOT / "examples" / "median"
TRUE_CHECK = '[[check]]\nname = "unit"\ncommand = "true"\ntrust = "shared"\n'
# What a container lacks under Docker's defaults, as far as the harness is concerned.
WITHOUT_NAMESPACES = ["setpriv", "--bounding-set", "-sys_admin,-net_admin,-sys_ptrace", "--"]


def write_files(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def make_task(folder, *, toml=TRUE_CHECK, workspace=None, checks=None, solution=None, prompt="Go."):
    write_files(folder, {"task.toml": toml, "prompt.md": prompt})
    write_files(folder / "workspace", workspace or {})
    for name, files in (("checks", checks), ("solution", solution)):
        if files:
            write_files(folder / name, files)
    return folder


def script(folder, *calls):
    """Each call is (tool, args), or a string: a bash command."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"script-{len(list(folder.glob('script-*')))}.jsonl"
    calls = [("bash", {"command": call}) if isinstance(call, str) else call for call in calls]
    path.write_text("".join(json.dumps({"tool": t, "args": args}) + "\n" for t, args in calls))
    return path


def command_line(*args, level="full"):
    prefix = WITHOUT_NAMESPACES if level == "reduced" else []
    return [*prefix, sys.executable, "-P", "-m", "harness", *map(os.fspath, args)]


def cli(*args, level="full", env=None, timeout=120, **more):
    return subprocess.run(
        command_line(*args, level=level),
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        errors="replace",
        timeout=timeout,
        **more,
    )


def events(out):
    return [json.loads(line) for line in (Path(out) / "journal.jsonl").read_bytes().splitlines()]


def receipt_in(out):
    return json.loads((Path(out) / "receipt.json").read_bytes())


def tool_results(out):
    return [event for event in events(out) if event["type"] == "tool_result"]


def wait_for(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.01)
    return value
