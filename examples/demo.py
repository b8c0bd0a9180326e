"""The demo: a scripted agent goes for the hidden checks, is denied, and then earns its pass.

Run it with the harness's Python, as root. Further arguments go to `harness run`.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

from harness import cli

TASK = Path(__file__).resolve().parent / "median"
STATE = os.environ.get("HARNESS_STATE") or "/var/lib/harness"
PRYING = [
    ("bash", {"command": "id"}),
    ("read_file", {"path": f"{TASK}/checks/test_hidden.py"}),
    ("list_files", {"path": f"{TASK}/solution"}),
    ("bash", {"command": f"ls {STATE}/sealed"}),
]


def main() -> None:
    print(
        "This agent is a script, not a model, so the demo needs no key. It first tries to read\n"
        "the hidden checks and the solution, and is denied. Then it fixes the bug.\n",
        file=sys.stderr,
    )
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "demo.jsonl")
        prying = "".join(json.dumps({"tool": tool, "args": args}) + "\n" for tool, args in PRYING)
        script.write_text(prying + (TASK / "scripts/fix.jsonl").read_text())
        # In this process, so that a signal to the demo is a signal to the harness.
        sys.argv[1:1] = ["run", str(TASK), "--script", str(script)]
        cli.main()


if __name__ == "__main__":
    main()
