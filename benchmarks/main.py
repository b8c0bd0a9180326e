"""Speed, measured beside baselines and peers. Run it as: sudo ./dev bench [ROW...]"""

import os
import platform
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from harness.trees.remove import remove_tree

ROWS = {
    "call": "calls.one_call",
    "task": "calls.whole_task",
    "memory": "calls.peak_memory",
    "help": "calls.help_text",
    "sandbox": "trees.check_sandbox",
    "handover": "trees.hand_over_and_restore",
    "humaneval": "suites.humaneval",
    "large": "large.large_task",
    "image": "image.image_sandbox",
    "many": "many.many_runs",
    "growth": "growth.tenfold",
    "release": "release.beside_first_release",
}


def main(names: list[str]) -> int:
    if unknown := set(names) - set(ROWS):
        print(
            f"no such row: {', '.join(unknown)}. The rows are: {', '.join(ROWS)}", file=sys.stderr
        )
        return 2
    cpuinfo = Path("/proc/cpuinfo").read_text().splitlines()
    cpu = next((line.split(": ")[1] for line in cpuinfo if line.startswith("model name")), "CPU")
    print(
        f"{os.cpu_count()} x {cpu}, Linux {platform.release()}, Python {platform.python_version()}"
    )
    print(f"load average {os.getloadavg()[0]:.1f}; times are medians of interleaved rounds")
    sys.stdout.flush()
    for name in names or ROWS:
        # A process for each: libraries that an earlier row loaded would take a share of the PSS.
        code = "import main, sys; main.measure_row(sys.argv[1])"
        if subprocess.call([sys.executable, "-c", code, name], cwd=Path(__file__).parent):
            return 1
    return 0


def measure_row(name: str) -> None:
    module, function = ROWS[name].split(".")
    row = getattr(import_module(module), function)
    folder = Path(tempfile.mkdtemp(prefix="harness-bench-", dir="/var/tmp"))
    try:
        folder.chmod(0o755)
        os.environ["HARNESS_STATE"] = str(folder / "state")
        print(f"\n{name}: {row.__doc__}", flush=True)
        row(folder)
    finally:
        remove_tree(folder)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
