"""What an earlier release stored still opens. Add samples to stored/; never rewrite them."""

import json
import os
import shutil
from pathlib import Path

from tests import machine, support
from tests.support import cli

STORED = Path(__file__).parent / "stored/schema-1"


def test_a_run_is_verified_shown_and_exported():
    assert cli("verify", STORED / "run", "--key", STORED / "signing.pub").returncode == 0
    assert "PASS median" in cli("show", STORED / "run").stdout
    assert json.loads(cli("export", STORED / "run", "--format", "atif").stdout)["steps"]


def test_a_suites_results_are_merged(scratch):
    done = cli("merge", STORED / "results", "--out", scratch / "merged")
    assert done.returncode == 0, done.stderr
    assert json.loads((scratch / "merged/summary.json").read_bytes())["failed"] == 1


def test_a_record_and_its_ledger_are_recovered(scratch, private_state):
    record, ledger = ((STORED / "live" / name).read_text() for name in ("record", "ledger"))
    header = json.loads(ledger.splitlines()[0])
    run_id = json.loads(record.splitlines()[-1])["draft"]["run_id"]
    project = shutil.copytree(support.MEDIAN / "workspace", scratch / "project")
    for path in (project, *project.iterdir()):
        os.chown(path, header["leased"][0], header["leased"][0])
    cli("recover")
    files = {"record": record, "ledger": ledger}
    moved = {"/srv/sample": str(scratch), header["boot"]: "an-earlier-boot"}
    for old, new in moved.items():
        files = {name: text.replace(old, new) for name, text in files.items()}
    support.write_files(private_state / "live" / run_id, files)
    assert cli("recover").returncode == 0
    assert machine.owners(project) == {(0, 0)}
    assert support.receipt_in(private_state / "runs" / run_id)["recovered"]
