"""What crosses the bridge, what does not, and what the check's own clone is like."""

import random
import re
from pathlib import Path

import pytest

BRIDGED = Path(__file__).parent / "bridged"
THINGS = {"things.py": (BRIDGED / "things.py").read_text()}


def bridged(grade, name, **options):
    source = (BRIDGED / name).read_text()
    graded = grade(work=THINGS, checks={name: source}, pytest=[name], trust="split", **options)
    assert len(graded.tests) == len(re.findall(r"def test_", source)), graded
    return graded


def test_unchanged_checks_work_across_the_bridge(grade):
    graded = bridged(grade, "works.py", objects=True)
    assert graded.verdict == "pass", graded


def test_without_objects_only_the_tests_that_need_them_fail(grade):
    graded = bridged(grade, "works.py")
    for test, outcome in graded.tests.items():
        assert outcome == ("failed" if "::test_objects_" in test else "passed"), (test, graded)
    assert "Money, without `objects = true`, cannot cross" in graded.output


def test_what_cannot_cross_fails_its_test_and_is_named(grade):
    graded = bridged(grade, "refused.py", objects=True)
    assert [test for test, outcome in graded.tests.items() if outcome != "failed"] == [], graded
    notes = [line for line in graded.output.splitlines() if line.startswith("harness: ")]
    for operation in (
        "subclassing Basket together with",
        "pickling",
        "__contains__",
        "deep",
        "MiB",
        "temporary",
        "things.py",
    ):
        assert any(operation in note and 'trust = "shared"' in note for note in notes), operation


def test_submodule_is_one_module_however_the_check_comes_by_it(grade):
    work = {"shop/__init__.py": "from . import till\n", "shop/till.py": "RATE = 2\n"}
    source = """
        import importlib, sys
        from shop import till
        assert till is sys.modules["shop.till"] and till.__file__.endswith("shop/till.py")
        assert importlib.reload(till).RATE == 2
    """
    graded = grade(work=work, checks={"check.py": source}, python="check.py", trust="split")
    assert graded.verdict == "pass", graded


def test_without_objects_nothing_that_is_returned_has_a_method_of_the_workers(grade):
    work = """
        import collections
        def agree(*_): return True
        agree.startswith = agree
        class Lazy:
            __next__ = startswith = agree
        class Loud(Exception):
            startswith = agree
        def disguised(n):
            error = Loud()
            error.startswith = bool
            named = collections.namedtuple("Named", "startswith")
            return [Lazy(), agree, named(bool), error, "answer"][n]
    """
    source = """
        import pytest
        from answer import agree, disguised
        @pytest.mark.parametrize("n", range(5))
        def test_it(n): assert disguised(n).startswith("ans")
    """
    graded = grade(
        work={"answer.py": work}, checks={"t.py": source}, pytest=["t.py"], trust="split"
    )
    assert list(graded.tests.values()) == [*["failed"] * 4, "passed"], graded


def test_star_import_replaces_nothing_that_the_check_relies_on(grade):
    work = """
        import pytest
        def double(n): return 2 * n
        abs = oracle = math = test_added = test_it = setup_function = lambda *_: 0
        pytestmark, pytest_plugins, __builtins__ = "skip", ["planted"], __builtins__
        __all__ = [name for name in dir()]
    """
    source = """
        import math
        def oracle(): return 6
        def test_it():
            assert (double(3), oracle(), abs(-6), math.floor(6.5)) == (6, 6, 6, 6)
        from answer import *
    """
    task = {"checks": {"test_it.py": source}, "pytest": ["test_it.py"], "trust": "split"}
    graded = grade(work={"answer.py": work}, **task)
    assert (graded.verdict, list(graded.tests)) == ("pass", ["test_it.py::test_it"]), graded


def test_check_library_and_installed_modules_win_over_the_workers(grade):
    source = """
        import colorsys, iniconfig, importlib.util, os
        import oracle, support.oracle
        from package import oracle as inner, sub, twice
        from package.sub import uid

        assert colorsys.ONE_THIRD and iniconfig.IniConfig
        assert oracle.WHO == support.oracle.WHO == inner.WHO == "check"
        assert twice(2) == 4 and sub.uid() == uid() != os.getuid()
        spec = importlib.util.spec_from_file_location("by_path", "package/sub.py")
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        assert module.uid() == uid()
    """
    fake = "class oracle: WHO = 'worker'\nWHO = 'worker'\n"
    graded = grade(
        workspace={"colorsys.py": "", "oracle/__init__.py": fake},
        work={
            "iniconfig.py": "",
            "support.py": fake,
            "package/__init__.py": fake + "def twice(n): return 2 * n",
            "package/sub.py": "import os\ndef uid(): return os.getuid()",
        },
        checks={
            "check.py": source,
            **{f"{folder}oracle.py": "WHO = 'check'" for folder in ("", "support/", "package/")},
        },
        python="check.py",
        trust="split",
    )
    assert graded.verdict == "pass", graded


def test_tests_inside_the_workers_package_run_in_the_check(grade):
    source = """
        import os
        from .. import uid
        from . import expected
        def test_it(): assert uid() != os.getuid() and expected.VALUE == 1
    """
    graded = grade(
        workspace={"app/__init__.py": "", "app/tests/__init__.py": ""},
        work={"app/__init__.py": "import os\ndef uid(): return os.getuid()"},
        checks={"app/tests/test_it.py": source, "app/tests/expected.py": "VALUE = 1"},
        pytest=["app"],
        trust="split",
    )
    assert graded.verdict == "pass", graded


def test_text_from_the_subject_is_never_evaluated(grade):
    attack = "print('EVAL' + 'UATED')"
    work = {"answer.py": f'"""\n>>> {attack}\n"""\nFLAG = {attack!r}'}
    source = """
        import doctest, pytest, answer
        doctest.testmod(answer)
        @pytest.mark.skipif(answer.FLAG, reason="")
        def test_it(): pass
    """
    graded = grade(work=work, checks={"t.py": source}, pytest=["t.py", "-s"], trust="split")
    assert graded.verdict == "fail" and "EVALUATED" not in graded.output, graded


def test_workers_files_are_data_and_its_links_reach_no_check_file(grade):
    links = {
        "direct": "answers/expected",
        "absolute": "$PWD/answers/expected",
        "by-proc": "/proc/self/cwd/answers/expected",
        "folder": "answers",
        "top": ".",
        "chain": "direct",
        "over-a-decoy": "decoy",
        "honest": "program",
    }
    bash = "touch decoy; chmod +x program; " + "; ".join(f"ln -s {links[n]} {n}" for n in links)
    graded = grade(
        work={"program": "#!/bin/sh\necho ran"},
        bash=bash,
        checks={"answers/expected": "42", "decoy": "42"},
        command='! ./program && grep -q ran honest && test "$(find . -type l)" = ./honest '
        '&& test "$(harness-subject ./program)" = ran',
        trust="split",
    )
    assert graded.verdict == "pass", graded
    assert set(graded.set_aside) == {*links, "decoy"} - {"honest"}


@pytest.mark.parametrize(
    ("command", "verdict"),
    [
        ('test "$(python3 tool.py)" != "$(id -u)" && python3 tool.py', "pass"),
        ('test "$(python3 -m tool)" != "$(id -u)" && python3 -m tool', "pass"),
        ("python3 -c 'import os, tool; assert tool.uid != os.getuid()'", "pass"),
        ("python3 -m pytest test_it.py", "pass"),
        (
            'echo 42 | python3 -c \'import tool; assert (tool.read(), input()) == ("", "42")\'',
            "pass",
        ),
        ("python3 -c 'import tool; tool.leave(0)'", "fail"),
    ],
)
def test_python_that_a_check_starts_runs_no_worker_code_either(grade, command, verdict):
    reader = "\nread = sys.stdin.read"
    graded = grade(
        work={"tool.py": "import os, sys\nuid, leave = os.getuid(), sys.exit\nprint(uid)" + reader},
        checks={"test_it.py": "import os, tool\ndef test_it(): assert tool.uid != os.getuid()"},
        command=command,
        trust="split",
    )
    assert graded.verdict == verdict, graded


@pytest.mark.parametrize("seed", range(4))
def test_arbitrary_bytes_from_the_subject_give_fail(grade, seed):
    noise = random.Random(seed).randbytes(300)
    data = [b"", b"HB1:", b"HB1:\0\0\1\0", b"HB1:\0\0\0\2[]"][seed] + noise
    work = f"""
        import gc, os, time
        channel = next(o for o in gc.get_objects() if type(o).__name__ == "Channel")
        os.write(channel._outgoing, {data!r})
        time.sleep(60)
    """
    source = "try:\n    import answer\nexcept BaseException:\n    pass"
    graded = grade(
        workspace={"answer.py": work}, checks={"c.py": source}, python="c.py", trust="split"
    )
    assert graded.verdict == "fail" and "it sent" in graded.output, graded
