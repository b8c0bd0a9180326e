"""What the benchmarks download. Each peer has its own environment, on the harness's Python."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

VERSIONS = {"inspect-ai": "0.3.298", "mini-swe-agent": "2.4.6", "human-eval": "1.0.3"}
CACHE = Path(os.environ.get("HARNESS_DEV_CACHE", "/var/cache/harness-dev"))
FIRST_RELEASE = "bc8940f"
DRIVERS = Path(__file__).resolve().parent / "drivers"


def python(peer: str) -> Path:
    venv = CACHE / f"peer-{peer}"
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


def first_release() -> Path:
    """Its `harness` program, installed from git's history."""
    venv = CACHE / f"release-{FIRST_RELEASE}"
    if not (venv / "bin/harness").exists():
        with tempfile.TemporaryDirectory() as folder:
            source = f"{folder}/source.tar.gz"
            archive = ["git", "archive", "-o", source, FIRST_RELEASE]
            subprocess.run(archive, cwd=DRIVERS.parent.parent, check=True)
            subprocess.run([sys.executable, "-m", "venv", venv], check=True)
            subprocess.run([venv / "bin/pip", "install", "-q", "--use-pep517", source], check=True)
    return venv / "bin/harness"


def clone(name: str) -> Path:
    """A bare clone of a repository on GitHub. To use one that you have, link it there."""
    folder = CACHE / name.replace("/", "+")
    if not folder.exists():
        address = f"https://github.com/{name}"
        subprocess.run(["git", "clone", "--quiet", "--bare", address, folder], check=True)
    return folder
