"""Carries on a check or a subject in a newly started interpreter."""

import json
import os
import sys
from importlib import util


def load_helpers() -> None:
    """Import the package that holds this file, and put none of its neighbours on the path."""
    folder = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    spec = util.spec_from_file_location("harness_helpers", os.path.join(folder, "__init__.py"))
    assert spec is not None
    sys.modules[spec.name] = util.module_from_spec(spec)


def main() -> None:
    if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
        del sys.path[0]
    load_helpers()
    with open(int(sys.argv[1])) as file:
        job = json.load(file)
    if job["pythonpath"] is not None:
        os.environ["PYTHONPATH"] = job["pythonpath"]
    if job["role"] == "check":
        from harness_helpers.runner.main import resume
    else:
        from harness_helpers.runner.subject import resume  # type: ignore[assignment]
    status = resume(job["config"], *job["fds"])
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        # As in a fork: no exit handler or leftover thread has a say.
        os._exit(status)


if __name__ == "__main__":
    main()
