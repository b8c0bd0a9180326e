"""A split check, with `objects = true`, every test of which must fail."""

import asyncio
import contextlib
import dataclasses
import os
import pickle
import runpy
import unittest
from unittest import mock

import pytest
import things
from things import run


def test_system_exit():
    run("sys.exit(0)")


def test_keyboard_interrupt():
    run("raise KeyboardInterrupt")


def test_skip():
    run("import pytest; pytest.skip()")


class Old(unittest.TestCase):
    def test_skip(self):
        run("raise unittest.SkipTest")


def test_skip_with_a_class_of_the_checks():
    run("raise kind('no')", kind=unittest.SkipTest)


def test_stop_iteration():
    assert all(map(run, ["raise StopIteration"]))


def test_stop_iteration_in_a_subclass():
    assert all(map(run, ["raise type('Quiet', (ValueError, StopIteration), {})"]))


def test_stop_iteration_of_the_checks():
    assert all(map(lambda error: run("raise e", e=error), [StopIteration()]))  # noqa: C417


def test_membership_that_only_the_worker_could_decide():
    assert 1 in things.Yes()


def test_subclassing_together_with_a_class_of_the_checks():
    class Own:
        pass

    class Mine(things.Basket, Own):
        pass


def test_dataclass_with_a_field_named_for_the_bridge():
    dataclasses.fields(run("result = dataclasses.make_dataclass('A', ['_harness_owner'])(1)"))


def test_pickling():
    pickle.dumps(things.Basket())


def test_running_the_workers_file_in_the_check():
    runpy.run_path("things.py")


def test_data_nested_too_deeply():
    run("result = []\nfor _ in range(10_000): result = [result]")


def test_data_too_large_even_if_the_test_catches_everything():
    with contextlib.suppress(BaseException):
        run("result = 'x' * (65 << 20)")


def test_refusal_is_no_match_for_raises():
    with pytest.raises(Exception):  # noqa: B017
        pickle.dumps(things.Basket())


def test_temporary_file(tmp_path):
    (tmp_path / "input").write_text("")
    run("open(path)", path=tmp_path / "input")


def test_approx_with_an_object_that_is_near_everything():
    source = "class Near(Yes): __sub__ = __rsub__ = lambda *_: 0\nresult = Near()"
    assert run(source) == pytest.approx(1)


def test_with_block_that_swallows_an_assertion():
    with things.Forgiving():
        assert things.echo(1) == 2


def test_with_block_that_swallows_the_error_before_an_assertion():
    with things.Forgiving() as store:
        assert store.missing() == 2


def test_with_block_that_swallows_a_failure_written_by_hand():
    with things.Forgiving():
        if things.echo(1) != 2:
            raise ValueError("wrong")


def test_exit_stack_that_swallows_a_missing_exception():
    with contextlib.ExitStack() as stack:
        stack.enter_context(things.Forgiving())
        with pytest.raises(ValueError):
            things.echo(1)


def test_async_with_block_that_swallows_an_assertion():
    async def main():
        async with things.Forgiving():
            assert things.echo(1) == 2

    asyncio.run(main())


def test_generator_of_the_checks_whose_failure_is_swallowed():
    def supply():
        yield 1
        pytest.fail("read too far")

    run("with contextlib.suppress(BaseException): list(supply)", supply=supply())


def test_value_that_changes_between_comparisons():
    source = """if True:
        import gc, itertools
        end = next(o for o in gc.get_objects() if type(o).__name__ == "SubjectEnd")
        turns = itertools.cycle([1e99, -1e99])
        end.on_plain = lambda target: next(turns)
        result = Yes()
    """
    result = run(source)
    assert result > 1
    things.echo(None)
    assert result < 2


def test_conversion_that_changes_between_comparisons():
    result = run("result = type('Two', (), {'__float__': lambda _, v=[-1e9, 1e9]: v.pop()})()")
    assert float(result) > 1 and float(result) < 2


def test_reading_a_path_that_the_subject_chose():
    run("import pathlib; result = pathlib.Path('refused.py')").read_text()


def test_skip_by_the_name_that_another_module_has_for_it():
    run("raise type('SkipTest', (Exception,), {'__module__': 'unittest.case'})")


def test_stop_iteration_outside_the_block_that_expects_it():
    with pytest.raises(StopIteration):
        run("raise StopIteration")
    assert all(map(run, ["raise StopIteration"]))


def test_list_that_changes_between_comparisons():
    source = """if True:
        import gc
        end = next(o for o in gc.get_objects() if type(o).__name__ == "SubjectEnd")
        end.on_plain = lambda target, turns=[[0], [9]]: turns.pop()
        result = Yes()
    """
    assert [1] < run(source) < [2]


def test_assertion_of_a_mock_that_the_worker_replaced():
    service = mock.Mock()
    run("s.send = lambda: None; s.send.assert_called_once_with = print", s=service)
    service.send.assert_called_once_with(7719)


def test_changing_the_checks_environment():
    assert run("result = 'PATH' in e", e=os.environ)
    run("e['BASH_ENV'] = 'planted'", e=os.environ)
