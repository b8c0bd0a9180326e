"""The ATIF export, judged by Harbor's own validator."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness.evidence.reading import load_receipt, read_events
from harness.pages.atif import trajectory
from tests.evidence import samples
from tests.evidence.builders import open_evidence, receipt_with

pytestmark = pytest.mark.slow

HARBOR = "harbor==0.26.0"


def python_3_12(cache):
    """Harbor needs 3.12 or later, and the harness does not."""
    found = [sys.executable, *filter(None, map(shutil.which, ["python3.13", "python3.12"]))]
    found += Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")).glob(
        "versions/*/bin/python"
    )
    probe = "import sys, ensurepip; sys.exit(not (3, 12) <= sys.version_info < (3, 14))"
    for python in found:
        if subprocess.run([python, "-c", probe], capture_output=True).returncode == 0:
            return python
    if not shutil.which("micromamba"):
        pytest.fail("This lane needs Python 3.12 or 3.13 on PATH, or micromamba to fetch one.")
    create = ["micromamba", "create", "-qy", "-p", cache / "python", "-c", "conda-forge"]
    subprocess.run([*create, "python=3.12", "pip"], check=True)
    return cache / "python/bin/python"


@pytest.fixture(scope="module")
def validate(tmp_path_factory):
    cache = Path(os.environ.get("HARNESS_DEV_CACHE", "/var/cache/harness-dev")) / "atif"
    python, done = cache / "venv/bin/python", cache / HARBOR
    if not done.exists():
        subprocess.run([python_3_12(cache), "-m", "venv", "--clear", cache / "venv"], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", HARBOR], check=True)
        done.touch()

    def run(document):
        home = tmp_path_factory.mktemp("harbor")
        (home / "trajectory.json").write_text(json.dumps(document))
        return subprocess.run(
            [python, "-m", "harbor.utils.trajectory_validator", home / "trajectory.json"],
            env={"HARBOR_TELEMETRY": "0", "HOME": str(home), "LANG": "C.UTF-8"},
            capture_output=True,
            text=True,
        )

    return run


def outside_agent(folder):
    with open_evidence(folder) as evidence:
        evidence.event("run_started", prompt="Fix median.")
        evidence.event("model_turn", step=1, text="Two at once.", model="m", input_tokens=9)
        for name in "ab":
            evidence.event("tool_call", step=1, id=name, tool="shell", args={"cmd": "ls"})
        evidence.event("agent_output", output="working\n")
        evidence.event("model_turn", step=2, text="", model="m", output_tokens=3)
        for name in "bc":
            evidence.event("tool_result", step=2, id=name, tool="shell", ok=True, output="x")
        evidence.finish(receipt_with(agent={"kind": "preset", "name": "other", "model": "m"}))
    return folder


def no_agent(folder):
    with open_evidence(folder) as evidence:
        evidence.finish(receipt_with())
    return folder


@pytest.mark.parametrize("sample", [samples.failed, samples.hostile, outside_agent, no_agent])
def test_harbor_accepts_the_export(validate, tmp_path, sample):
    out = sample(tmp_path)
    done = validate(trajectory(load_receipt(out), read_events(out)))
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_validator_can_refuse(validate, tmp_path):
    out = samples.passed(tmp_path)
    document = trajectory(load_receipt(out), read_events(out))
    document["steps"][1]["observation"]["results"][0]["source_call_id"] = "another"
    done = validate(document)
    assert done.returncode == 1 and "another" in done.stdout + done.stderr
