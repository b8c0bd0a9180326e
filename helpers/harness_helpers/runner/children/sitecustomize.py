"""Run at start-up by each Python that a split check starts, which finds it by PYTHONPATH."""

import os
import sys


def _enter() -> None:
    # Until the bridge is in place, nothing may be imported from the rest of PYTHONPATH.
    path = list(sys.path)
    listed = [os.path.abspath(entry) for entry in os.environ["PYTHONPATH"].split(":")]
    sys.path[:] = [entry for entry in path if entry not in listed]
    from importlib import util

    entry = os.path.join(os.path.dirname(os.path.dirname(__file__)), "entry.py")
    spec = util.spec_from_file_location("entry", entry)
    assert spec is not None and spec.loader is not None
    module = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.load_helpers()
    from harness_helpers.runner import split

    sys.path[:] = path
    split.enter_child()


try:
    _enter()
except BaseException as error:
    # Python would print this and carry on, unguarded.
    sys.stderr.write("harness: this Python cannot join a split check: " + repr(error) + "\n")
    sys.stderr.flush()
    os._exit(1)
