"""Each peer in an environment of its own, on the same Python as the harness."""

import os
import subprocess
import sys
from pathlib import Path

VERSIONS = {"inspect-ai": "0.3.298", "mini-swe-agent": "2.4.6", "human-eval": "1.0.3"}
DRIVERS = Path(__file__).resolve().parent / "drivers"


def python(peer: str) -> Path:
    cache = Path(os.environ.get("HARNESS_DEV_CACHE", "/var/cache/harness-dev"))
    venv = cache / f"peer-{peer}"
    installed = venv / f"installed-{VERSIONS[peer]}"
    if not installed.exists():
        print(f"  installing {peer}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        pip = [venv / "bin/pip", "install", "--quiet", f"{peer}=={VERSIONS[peer]}", "pytest"]
        done = subprocess.run(pip, capture_output=True, text=True)
        # human-eval names a script that new pips refuse, after they have installed the package.
        if done.returncode and "Invalid script entry point" not in done.stderr:
            sys.exit(done.stderr)
        installed.touch()
    return venv / "bin/python"
