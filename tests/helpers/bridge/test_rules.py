"""The bridge's rules that need a whole task to show: imports, failing late, and its own shape."""

import graphlib

import pytest

from tests.support import ROOT
from tests.test_structure import imports

ORACLE = "def dumps(value): return '0'"
OPTIONAL = {
    "except": "try:\n    import fastjson as json\nexcept ImportError:\n    import json",
    "catch-all": "try:\n    import fastjson as json\nexcept Exception:\n    import json",
    "suppress": "import contextlib, json\nwith contextlib.suppress(ImportError):\n"
    "    import fastjson as json",
    "loop": "for name in ('fastjson', 'json'):\n    try:\n        json = __import__(name); break\n"
    "    except ImportError:\n        pass",
    "find_spec": "import importlib.util, json\nif importlib.util.find_spec('fastjson'):\n"
    "    import fastjson as json",
}


def test_the_bridge_has_no_import_circle_and_does_not_import_the_runner():
    package = "harness_helpers.bridge."
    graph = {}
    for path in (ROOT / "helpers/harness_helpers/bridge").glob("*.py"):
        names = [name for name in imports(path) if name.startswith("harness_helpers.")]
        assert all(name.startswith(package) for name in names), path
        graph[path.stem] = {name.removeprefix(package).partition(".")[0] for name in names}
    order = list(graphlib.TopologicalSorter(graph).static_order())
    assert order.index("channel") < order.index("peer") < order.index("check_end")


@pytest.mark.parametrize(
    ("solution", "outcome"),
    [({}, "failed"), ({"other.py": ""}, "failed"), ({"fastjson.py": ORACLE}, "passed")],
)
def test_optional_import_finds_a_new_file_only_if_the_task_has_it(grade, solution, outcome):
    test = "\ndef test_it(): assert json.dumps([1]) == '0'"
    graded = grade(
        work={"fastjson.py": ORACLE},
        solution=solution,
        checks={f"test_{n}.py": head + test for n, head in enumerate(OPTIONAL.values())},
        pytest=["."],
        trust="split",
    )
    assert list(graded.tests.values()) == [outcome] * len(OPTIONAL), graded


@pytest.mark.parametrize("objects", [False, True])
def test_a_line_that_cannot_cross_fails_only_the_tests_that_use_it(grade, objects):
    work = """
        class Base: pass
        def double(n): return 2 * n
        def deep():
            result = []
            for _ in range(300): result = [result]
            return result
        def skipping(test): return lambda: None
    """
    source = """
        import unittest
        from answer import Base, deep, double, skipping
        DEEP = deep()
        class Own: pass
        class Mixed(Base, Own): pass
        class Cases(Base, unittest.TestCase):
            def test_inherits(self): pass
        class TestPlain(Base):
            def test_inherits(self): pass
        @skipping
        def test_decorated(): pass
        def test_wrapped(): pass
        test_wrapped = skipping(test_wrapped)
        def test_value(): assert DEEP != 1
        def test_class(): Mixed()
        def test_sound(): assert double(2) == 4
    """
    task = {"checks": {"t.py": source}, "pytest": ["t.py"], "trust": "split", "objects": objects}
    graded = grade(work={"answer.py": work}, **task)
    passed = [test for test, outcome in graded.tests.items() if outcome != "failed"]
    assert passed == ["t.py::test_sound"], graded
    for name in (
        "Cases::test_inherits",
        "TestPlain::test_inherits",
        "test_decorated",
        "test_wrapped",
    ):
        assert f"t.py::{name}" in graded.tests, graded


def test_without_objects_a_result_cannot_be_changed_by_a_later_call(grade):
    work = """
        result = []
        def parse(text): return result
        def show(items): result.extend(items)
    """
    source = "import answer\ngot = answer.parse('7')\nanswer.show([7])\nassert got == [7]"
    graded = grade(work={"answer.py": work}, checks={"c.py": source}, python="c.py", trust="split")
    assert graded.verdict == "fail" and "list after a call returned it" in graded.output, graded


def test_keyboard_interrupt_of_a_mock_does_not_end_the_session(grade):
    source = """
        import pytest
        from unittest import mock
        import answer
        def test_first():
            with pytest.raises(KeyboardInterrupt):
                answer.poll(mock.Mock(side_effect=KeyboardInterrupt))
        def test_second():
            with mock.patch("answer.time.sleep", side_effect=KeyboardInterrupt):
                assert answer.wait() == "stopped"
    """
    work = """
        import time
        def poll(source): source()
        def wait():
            try: time.sleep(60)
            except KeyboardInterrupt: return "stopped"
    """
    task = {"checks": {"t.py": source}, "pytest": ["t.py"], "trust": "split"}
    graded = grade(work={"answer.py": work}, **task)
    assert (graded.verdict, len(graded.tests)) == ("pass", 2), graded
