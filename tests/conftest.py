import os
import tempfile
from pathlib import Path

import pytest

from harness.trees.remove import remove_tree

pytest_plugins = ["tests.playing", "tests.checks.grading"]

AMBIENT = ("SUDO_UID", "SUDO_GID", "HARNESS_UIDS", "HARNESS_SIGNING_KEY")
PROVIDERS = ("OPENAI_", "ANTHROPIC_")


def pytest_sessionstart(session):
    if os.geteuid() != 0:
        raise pytest.UsageError("the tests use real uids, so they need root: sudo ./dev test")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"skipped under CI: {report.longrepr}"
    return report


def _open_folder():
    folder = Path(tempfile.mkdtemp(prefix="harness-test-", dir="/var/tmp")).resolve()
    folder.chmod(0o755)
    yield folder
    remove_tree(folder)


@pytest.fixture
def scratch():
    """A folder that other uids can pass through."""
    yield from _open_folder()


@pytest.fixture(autouse=True)
def private_state(monkeypatch):
    """A state folder for this test alone, and none of the caller's keys or endpoints."""
    for name in list(os.environ):
        if name in AMBIENT or name.startswith(PROVIDERS):
            monkeypatch.delenv(name)
    for folder in _open_folder():
        monkeypatch.setenv("HARNESS_STATE", str(folder / "state"))
        yield folder / "state"


@pytest.fixture(params=["full", "reduced"])
def level(request):
    return request.param
