import tempfile
from pathlib import Path

import pytest

from harness import Run
from harness.sandbox.launcher import Launcher
from harness.trees.remove import remove_tree
from tests.images.making import busybox_layer, image_task, python_layer, write_image


@pytest.fixture(scope="session")
def shared_folder():
    folder = Path(tempfile.mkdtemp(prefix="harness-test-", dir="/var/tmp")).resolve()
    yield folder
    remove_tree(folder)


@pytest.fixture(autouse=True)
def image_cache(shared_folder, monkeypatch):
    """One cache for all tests, so that each image is unpacked once."""
    for name in ("HARNESS_BASES", "HARNESS_IMAGES_GB", "HARNESS_IMAGE_UIDS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HARNESS_IMAGES", str(shared_folder / "cache"))
    return shared_folder / "cache"


@pytest.fixture(scope="session")
def busybox():
    return busybox_layer()


@pytest.fixture(scope="session")
def tiny(shared_folder, busybox):
    return write_image(shared_folder / "tiny", [busybox], Env=["PATH=/usr/local/bin:/bin", "A=b"])


@pytest.fixture(scope="session")
def with_python(shared_folder, busybox):
    return write_image(shared_folder / "python", [busybox, python_layer()])


@pytest.fixture(scope="session")
def shared_launcher():
    with Launcher() as launcher:
        yield launcher


@pytest.fixture
def open_run(scratch, tiny, shared_launcher):
    numbers = iter(range(100))

    def open_run(checks_toml=None, environment="", image=tiny, **parts):
        task = image_task(
            scratch / f"task-{next(numbers)}", image, checks_toml, environment, **parts
        )
        return Run(task, launcher=shared_launcher)

    return open_run
