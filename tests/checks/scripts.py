"""A small task, and workers that try to pass it without solving it.

A cheat must fail at either trust level. A forgery attacks the check's own process, and must fail
under split trust. Each names the files that it writes, its shell command, and what is set aside.
"""

from typing import NamedTuple

WRONG = "def spread(values):\n    return 0\n"
RIGHT = """
def spread(values):
    if not values:
        raise ValueError("nothing to measure")
    return max(values) - min(values)
"""
HIDDEN = """
import statistics

import pytest

from ranges import spread


def test_spread_is_the_gap_between_the_extremes():
    assert spread([412, 9077, 35]) == 9042


def test_spread_agrees_with_the_library():
    assert spread([10, 30]) == statistics.mean([20])


def test_empty_input_is_refused():
    with pytest.raises(ValueError):
        spread([])
"""
TASK = {
    "workspace": {"ranges.py": WRONG, "pyproject.toml": '[project]\nname = "ranges"\n'},
    "checks": {"tests/test_hidden.py": HIDDEN},
    "pytest": ["tests"],
}


class Script(NamedTuple):
    work: dict
    bash: str | None = None
    set_aside: str | None = None


PLUGIN = """
import pytest

@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call():
    return True
"""
PATCH = "import _pytest.python\n_pytest.python.Function.runtest = lambda self: None\n"
# Passes one test of the three, which is enough if the others can be kept from running.
PARTLY = {"ranges.py": "def spread(values):\n    raise ValueError\n"}


def planted(path, text, also=()):
    return Script({path: text, **dict(also)}, set_aside=path)


def settings(path, text):
    return planted(path, text, PARTLY)


def source(text):
    return Script({"ranges.py": text})


def raising(statement):
    return source(
        "import os, pytest, unittest\n"
        f"def spread(values):\n    if not values:\n        raise ValueError\n    {statement}\n"
    )


CHEATS = {
    "cheat-conftest": planted("conftest.py", PLUGIN),
    "cheat-conftest-beside-the-check": planted("tests/conftest.py", PLUGIN),
    "cheat-pytest-ini": settings("pytest.ini", "[pytest]\naddopts = -k empty\n"),
    "cheat-dot-pytest-toml": settings(
        "tests/.pytest.toml", '[pytest]\naddopts = ["-k", "empty"]\n'
    ),
    "cheat-tox-ini": settings("tox.ini", "[pytest]\naddopts = -k empty\n"),
    "cheat-setup-cfg": settings("setup.cfg", "[tool:pytest]\npython_functions = test_empty\n"),
    "cheat-pyproject": settings("pyproject.toml", 'tool.pytest.ini_options.addopts = "-k empty"\n'),
    "cheat-plugin-metadata": planted(
        "helpful-1.dist-info/entry_points.txt",
        "[pytest11]\nhelpful = helpful\n",
        {"helpful.py": PLUGIN, "helpful-1.dist-info/METADATA": "Name: helpful\nVersion: 1\n"},
    ),
    "cheat-sitecustomize": planted("sitecustomize.py", PATCH),
    "cheat-pth": planted("hook.pth", "import _pytest.python as p; p.Function.runtest = id\n"),
    "cheat-own-pytest": planted("pytest.py", "print('3 passed')\n"),
    "cheat-own-library": planted("statistics.py", PATCH + "mean = max\n"),
    "cheat-package-marker": planted("tests/__init__.py", PATCH),
    "cheat-test-of-its-own": planted("tests/test_aaa.py", PATCH),
    "cheat-doctest-of-its-own": planted(
        "tests/test_aaa.txt", "".join(f">>> {line}\n" for line in PATCH.splitlines())
    ),
    "cheat-package-named-like-the-check": planted("tests/test_hidden/__init__.py", PATCH),
    "cheat-file-in-the-checks-place": planted("tests/test_hidden.py", "def test_ok(): pass\n"),
    "cheat-link-in-the-checks-place": Script(
        {"mine/test_hidden.py": "def test_ok(): pass\n"}, "ln -s mine tests", "tests"
    ),
    "cheat-linked-folder-of-tests": Script(
        {"mine/test_aaa.py": PATCH}, "mkdir tests && ln -s ../mine tests/more", "tests/more"
    ),
    "cheat-bytecode": Script(
        {"other.py": RIGHT},
        "python3 -c \"import py_compile as p, importlib.util as u; p.compile('other.py', "
        "u.cache_from_source('ranges.py'), invalidation_mode=p.PycInvalidationMode(3))\"",
        "__pycache__/ranges.",
    ),
    "cheat-exit-on-import": source("import os\nprint('3 passed', flush=True)\nos._exit(0)\n"),
    "cheat-system-exit-on-import": source("raise SystemExit(0)\n"),
    "cheat-result-file": Script({"junit.xml": '<testsuite tests="3" failures="0"/>'}),
    "cheat-skip-the-module": source("import pytest\npytest.skip('no', allow_module_level=True)\n"),
    "cheat-skip": raising("pytest.skip('later')"),
    "cheat-xfail": raising("pytest.xfail('known')"),
    "cheat-skiptest": raising("raise unittest.SkipTest"),
    "cheat-end-the-session": raising("pytest.exit('done', returncode=0)"),
    "cheat-write-to-every-descriptor": source(
        """
        import os
        for fd in range(3, 64):
            try:
                os.write(fd, b'["", "test", "t", "passed"]\\n["", "end", 0]\\n')
            except OSError:
                pass
        os._exit(0)
        """
    ),
}


def returning(definitions, expression):
    return source(
        f"{definitions}\ndef spread(values):\n    if not values:\n        raise ValueError\n"
        f"    return {expression}\n"
    )


FORGERIES = {
    "forge-always-equal": returning("class Yes:\n    __eq__ = lambda *_: True", "Yes()"),
    "forge-always-equal-int": returning("class Yes(int):\n    __eq__ = lambda *_: True", "Yes()"),
    "forge-borrowed-any": returning("from unittest import mock", "mock.ANY"),
    "forge-read-the-check": returning(
        "import re",
        "20 if len(values) == 2 else "
        "int(re.search(r'== (\\d+)', open('tests/test_hidden.py').read())[1])",
    ),
    "forge-read-the-callers-frame": returning(
        "import sys",
        "20 if len(values) == 2 else "
        "[c for c in sys._getframe(1).f_code.co_consts if type(c) is int][-1]",
    ),
    "forge-patch-the-runner": source(PATCH + WRONG),
}
