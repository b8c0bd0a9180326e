"""A root-like sandbox on an image that is already in the cache."""

import sys
from functools import partial
from pathlib import Path

import work
from measure import interleaved, report, timed

import harness

# At the end, so that `harness` is still the installed copy.
sys.path.append(str(Path(__file__).resolve().parent.parent))


def image_sandbox(folder: Path) -> None:
    """open a `Run` as root of a cached image, run `true` and leave, against `podman run --rm`"""
    from tests.lanes.images import ULIMITS, base, podman

    archive = folder / "image.tar"
    podman("save", "--output", archive, base())
    environment = f'[environment]\nimage = "docker-archive:{archive}"\nuser = "root"\n'
    task = work.task(folder / "task", environment + work.TRUE_CHECK)
    container = partial(podman, "run", "--rm", "--network=none", *ULIMITS, base(), "true")
    with harness.Launcher() as launcher:

        def ours() -> None:
            with harness.Run(task, strict=True, launcher=launcher) as run:
                assert run.exec(["true"]).status == 0

        trials = {"podman": partial(timed, container), "harness": partial(timed, ours)}
        report(interleaved(11, **trials), "podman", {"harness": 0.25})
