"""The harness's own Python inside an image, which may have no Python, or another C library.

The helper and a check's runner are forks of the launcher, and need only its standard library, for
late imports. `harness-checks` and `harness-subject` start it anew, through the host's own loader.
"""

import os
import re
import shlex
import sys
from collections.abc import Iterator
from functools import cache

from harness.sandbox.rootfs import RUNTIME_DIR
from harness.sandbox.view import Step
from harness.state.processes import run_program

_TOP = f"{RUNTIME_DIR}/python"
_HOST_LIBRARY = os.path.dirname(os.__file__)
LIBRARY = f"{_TOP}/{sys.platlibdir}/python{sys.version_info.major}.{sys.version_info.minor}"
MOVED = (_HOST_LIBRARY, LIBRARY)
"""Where the standard library is on the host, and where it is in a sandbox."""


def steps() -> Iterator[Step]:
    yield ("bind", LIBRARY, _HOST_LIBRARY, False)
    packages = f"{_HOST_LIBRARY}/site-packages"
    if os.path.isdir(packages) and not os.path.islink(packages):
        yield ("cover", f"{LIBRARY}/site-packages")
    yield ("bind", f"{_TOP}/bin/python3", os.path.realpath(sys.executable), False)
    for path in _shared_objects():
        yield ("bind", f"{_TOP}/libs/{os.path.basename(path)}", path, False)


def command() -> str:
    """The shell words that start it."""
    names = map(os.path.basename, _shared_objects())
    loader = next((name for name in names if name.startswith("ld-")), None)
    through = [f"{_TOP}/libs/{loader}", "--library-path", f"{_TOP}/libs"] if loader else []
    return shlex.join([*through, f"{_TOP}/bin/python3"])


@cache
def _shared_objects() -> list[str]:
    """The libraries that the interpreter is linked with, and its loader."""
    said = run_program(["ldd", sys.executable]).stdout
    paths = map(os.fsdecode, re.findall(rb"^\s*(?:\S+ => )?(/.*) \(0x\w+\)$", said, re.MULTILINE))
    return list({os.path.basename(path): path for path in paths}.values())
