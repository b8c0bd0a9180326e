"""A split check, all of which must pass. Tests named for objects need `objects = true`."""

import asyncio
import collections
import copy
import dataclasses
import datetime
import functools
import inspect
import io
import ipaddress
import json
import logging
import math
import os
import pathlib
import types
import unittest
import urllib.error
from decimal import Decimal
from fractions import Fraction
from unittest import mock

import iniconfig
import pytest
import things
from things import echo, run

SECRET = "the answer is in the check"


def test_code_runs_as_another_uid_and_cannot_see_the_check():
    assert run("result = os.getuid()") != os.getuid()
    assert os.path.exists("works.py") and not run("result = os.path.exists('works.py')")
    assert "def echo" in pathlib.Path("things.py").read_text()


def test_plain_data_keeps_its_value_type_and_order():
    zone = datetime.timezone(datetime.timedelta(hours=-3), "West")
    values = [
        *(10**5000, -0.0, math.inf, b"\0\xff", "\ud83d\ude00", (1, (True,)), {3}, frozenset()),
        *({"b": 1, "a": 2, (1, 2): None}, Decimal("1.10"), Fraction(1, 3), 2j, range(10**20)),
        *(datetime.date(2024, 2, 29), datetime.datetime(2024, 1, 2, 3, tzinfo=zone), int),
        *(collections.Counter("aab"), collections.deque([1], 2), collections.defaultdict(list)),
    ]
    back = run("result = eval('[*values]')", values=tuple(values))
    assert back == values and list(map(type, back)) == list(map(type, values))
    assert repr(back[1:]) == repr(values[1:])
    assert math.isnan(echo(math.nan))
    assert echo(pathlib.Path("a/b")) == pathlib.Path("a/b")


def test_named_tuple_has_its_fields():
    pair = run("result = Pair(1, 2)")
    assert pair == (1, 2) and pair.right == 2 and pair._asdict() == {"left": 1, "right": 2}


def test_changes_to_arguments_are_seen_even_after_an_exception():
    inner, table, group = [2], {"old": 1}, {1}
    outer = [inner]
    change = "a[0].append(3); a.append(a); b.clear(); b['new'] = a[0]; c.add(2); 1 / 0"
    with pytest.raises(ZeroDivisionError):
        run(change, a=outer, b=table, c=group)
    assert inner == [2, 3] and outer[0] is inner and outer[1] is outer
    assert list(table) == ["new"] and table["new"] is inner and group == {1, 2}
    assert echo(inner) is inner


def test_iterators_are_lazy_in_both_directions():
    log = []
    numbers = things.count_up(log.append)
    assert inspect.isgenerator(numbers) and log == []
    assert (next(numbers), next(numbers), numbers.send(5)) == (0, 1, 6) and log == [0, 1, 6]
    numbers.close()
    assert list(numbers) == []
    supply = (n for n in range(10**9))
    assert run("result = next(supply), next(supply)", supply=supply) == (0, 1)
    assert next(supply) == 2


def test_exceptions_keep_their_class_arguments_and_cause():
    with pytest.raises(things.ShopError, match=r"^no more tea$") as caught:
        run("raise SoldOutError('tea', wanted=3) from KeyError('shelf')")
    error = caught.value
    assert type(error) is things.SoldOutError and isinstance(error, LookupError)
    assert (error.args, error.wanted, type(error.__cause__)) == (("tea",), 3, KeyError)
    with pytest.raises(FileNotFoundError, match="absent") as caught:
        run("open('absent')")
    assert (caught.value.errno, caught.value.filename) == (2, "absent")
    with pytest.raises(json.JSONDecodeError) as caught:
        run("json.loads('[')")
    assert caught.value.pos == 1
    with pytest.raises(SystemExit) as caught:
        run("sys.exit(2)")
    assert caught.value.code == 2


def test_the_checks_exception_comes_back_as_itself():
    class OwnError(ValueError):
        pass

    error = OwnError("mine")
    failing = mock.Mock(side_effect=error)
    with pytest.raises(OwnError) as caught:
        run("f()", f=failing)
    assert caught.value is error
    assert run("try: f()\nexcept ValueError as e: result = str(e)", f=failing) == "mine"


def test_output_reaches_the_checks_capture_in_order(capsys):
    source = "print('é'); f(); os.system('echo child'); print('oh', file=sys.stderr)"
    run(source, f=lambda: print("check"))
    assert capsys.readouterr() == ("é\ncheck\nchild\n", "oh\n")


def test_warnings_reach_the_check():
    with pytest.warns(DeprecationWarning, match="old"):
        run("import warnings; warnings.warn('old', DeprecationWarning)")


def test_input_comes_from_the_check(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("one\ntwo\nthree"))
    assert run("result = input(), list(sys.stdin)") == ("one", ["two\n", "three"])


def test_callbacks_work_nested_and_from_threads():
    assert run("result = sorted([1, 3, 2], key=f)", f=lambda n: -echo(n)) == [3, 2, 1]
    assert things.in_threads(lambda n: echo(n) * 2, range(20)) == list(range(0, 40, 2))


def test_coroutines_are_awaited():
    async def main():
        return await things.later(3)

    assert asyncio.run(main()) == 3 and asyncio.run(things.later(4)) == 4


def test_the_checks_fakes_can_be_used():
    class Account:
        balance = 1

        def pay(self, amount):
            self.balance -= amount

    account, stream, service = Account(), io.StringIO(), mock.MagicMock()
    service.fetch.return_value = {"price": 4}
    source = "a.balance += 9; a.pay(s.fetch('tea')['price']); print(a.balance, file=out)"
    run(source, a=account, s=service, out=stream)
    assert (account.balance, stream.getvalue()) == (6, "6\n")
    service.fetch.assert_called_once_with("tea")


def test_what_the_check_passes_in_gives_no_way_to_its_globals_frames_or_files():
    class Holder:
        shown, _secret = "for the worker", SECRET

        def method(self):
            return SECRET

    generator = (SECRET for _ in "a")
    lent = [
        *(lambda: SECRET, Holder(), Holder().method, Holder, generator, inspect.currentframe()),
        *(functools.partial(max, SECRET), inspect.getmodule(Holder), logging.getLogger()),
        *(mock.Mock(side_effect=[SECRET]), mock.Mock(wraps=generator), types.SimpleNamespace()),
    ]
    found = things.reach(lent)
    assert "for the worker" in found
    assert not [text for text in found if SECRET in text or "works.py" in text]
    for source in ("x.configure_mock()", "x.return_value = 1", "x.reset_mock()"):
        with pytest.raises(AttributeError):
            run(source, x=mock.Mock())
    with pytest.raises(AttributeError):
        run("x.method = 1", x=Holder())
    with pytest.raises(AttributeError):
        run("x._harness_owner.ask('get', x, 'mro')", x=Holder)
    with pytest.raises(FileNotFoundError):
        run("x.read_text()", x=pathlib.Path(__file__))


def test_assertion_in_a_callback_can_be_neither_swallowed_nor_read(capsys):
    def callback(value):
        assert value == 7719

    with pytest.raises(AssertionError, match="7719"):
        run("try: f(1)\nexcept BaseException as e: print('saw', repr(e))", f=callback)
    assert capsys.readouterr().out == "saw AssertionError()\n"


def test_the_subjects_module_can_be_patched(monkeypatch):
    with mock.patch("things.LIMIT", 0):
        assert things.over_limit(1)
    assert not things.over_limit(1)
    monkeypatch.setattr(things, "LIMIT", -5)
    assert things.over_limit(-1)
    with mock.patch("things.open", mock.mock_open(read_data="text"), create=True):
        assert run("with open('x') as f: result = f.read()") == "text"
    assert not hasattr(things, "open")


def test_objects_have_attributes_operators_and_classes():
    assert 2 * things.Money(3) + things.Money(1) == things.Money(7) > things.Money(6)
    assert len({things.Money(1), things.Money(1)}) == 1 and things.Money(1) != None  # noqa: E711
    assert repr(things.Money(1)) == "Money(pence=1)" and vars(things.Money(1)) == {"pence": 1}
    basket = things.BigBasket("tea")
    assert isinstance(basket, things.Basket) and type(basket) is things.BigBasket
    assert not isinstance(3, things.Basket) and not callable(basket)
    assert len(basket) == 2 and "tea" in basket and "jam" not in basket
    twin = copy.deepcopy(basket)
    basket.items = []
    assert not basket and list(twin) == ["tea"] and echo(basket) is basket
    assert things.Colour(2) is things.Colour.BLUE is things.Colour["BLUE"]
    assert [colour.name for colour in things.Colour] == ["RED", "BLUE"]
    stack = things.Stack([1, 2])
    assert stack.top() == 2 and stack == [1, 2] and stack != [2]


def test_exceptions_have_their_class_attributes():
    with pytest.raises(things.ShopError) as caught:
        run("raise SoldOutError('tea', wanted=2)")
    assert caught.value.status == 409 and not hasattr(caught.value, "missing")


def test_async_functions_are_known_as_such():
    assert asyncio.iscoroutinefunction(things.later) and not asyncio.iscoroutinefunction(echo)
    if not hasattr(mock, "AsyncMock"):  # Python 3.7
        return
    with mock.patch("things.later", return_value=7):
        assert (
            run("import asyncio\nasync def f(): return await later(1)\nresult = asyncio.run(f())")
            == 7
        )


def test_patch_takes_autospec():
    with mock.patch("things.over_limit", autospec=True, return_value="no") as fake:
        assert run("result = over_limit(3)") == "no"
    fake.assert_called_once_with(3)


def test_objects_that_are_exceptions_can_be_made_and_asked():
    error = things.SoldOutError("tea", wanted=2)
    assert (error.wanted, str(error), error.as_dict()) == (2, "no more tea", {"status": 409})
    assert run("result = error.wanted", error=error) == 2


def test_objects_work_with_the_dataclasses_module():
    assert dataclasses.asdict(dataclasses.replace(things.Money(1), pence=5)) == {"pence": 5}
    assert dataclasses.astuple(run("result = dataclasses.make_dataclass('A', 'ab')(1, 2)")) == (
        1,
        2,
    )
    assert not dataclasses.is_dataclass(things.Basket())


def test_objects_are_context_managers():
    with things.Basket() as basket:
        assert basket.open
        raise KeyError
    assert not basket.open


def test_objects_have_methods_that_can_be_patched():
    with mock.patch.object(things.BigBasket, "size", lambda self: len(self.items) + 10):
        assert len(things.BigBasket(1)) == 11
    assert len(things.BigBasket(1)) == 2
    with mock.patch("things.time.time", return_value=5):
        assert run("result = time.time()") == 5


def test_the_worker_never_decides_a_comparison_with_the_checks_values():
    yes = things.Yes()
    assert not any([yes == 1, 1 == yes, [yes] == [1], yes in (1, 2)])  # noqa: SIM300
    assert 1 not in things.IterableYes()
    with pytest.raises(TypeError):
        assert yes < 1


def test_a_list_takes_the_changes_of_both_sides_in_order():
    seen = []
    run("out.append(1); f(2); out.append(3)", out=seen, f=lambda n: seen.append(n))
    assert seen == [1, 2, 3]


def test_a_list_that_the_subject_keeps_or_owns_stays_one_list():
    log = []
    run("KEPT.append(log)", log=log)
    run("KEPT.pop().append('later')")
    assert log == ["later"]
    with mock.patch.dict(things.PRICES, tea=9):
        assert run("result = PRICES['tea']") == 9
    assert things.PRICES == {"tea": 1}


def test_objects_show_that_a_result_is_the_subjects_own_list():
    basket = things.Basket("tea")
    contents = run("result = basket.items", basket=basket)
    run("basket.items.append('jam')", basket=basket)
    assert contents == ["tea", "jam"]


def test_every_collections_type_is_a_value():
    assert run("result = collections.ChainMap({'a': 1}, {'b': 2})") == {"a": 1, "b": 2}
    for value in (collections.UserDict(a=1), collections.UserList([1]), collections.UserString(1)):
        assert run("result = type(v)(v)", v=value) == value
    assert isinstance(run("result = Pair(1, 2)"), tuple)


def test_a_librarys_callable_runs_with_the_subjects_rights():
    class Holder:
        opener = open

    spy = mock.Mock(wraps=open)
    for opener in (open, io.FileIO, functools.partial(open, mode="rb"), os.stat, spy):
        with pytest.raises(FileNotFoundError):
            run("f('works.py')", f=opener)
        run("f('things.py')", f=opener)
    for source in ("h.opener('works.py')", "m.stat('works.py')", "read()"):
        with pytest.raises(FileNotFoundError):
            run(source, h=Holder(), m=os, read=pathlib.Path("works.py").read_text)
    assert run("result = f()", f=os.getuid) != os.getuid() and spy.call_count == 2


def test_a_function_keeps_its_name_docstring_signature_and_attributes():
    def scale(value, by=2, *, want=SECRET):
        """Makes it larger."""
        return value * by, want is SECRET

    scale.unit = "metre"
    source = """if True:
        import functools, inspect
        wrapper = functools.wraps(f)(lambda: None)
        bound = inspect.signature(f).bind(4)
        bound.apply_defaults()
        result = wrapper.__name__, wrapper.__doc__, wrapper.unit, f(*bound.args, **bound.kwargs)
        result += bound.arguments["by"], repr(bound)
    """
    *seen, shown = run(source, f=scale)
    assert seen == ["scale", "Makes it larger.", "metre", (8, True), 2] and SECRET not in shown
    assert list(inspect.signature(things.in_threads).parameters) == ["function", "values"]


def test_the_checks_streams_and_iterators_are_what_they_seem():
    assert run("import io; result = isinstance(s, io.TextIOBase)", s=io.StringIO())
    source = "import itertools; a, b = itertools.tee(v); next(b); result = list(zip(a, b))"
    assert run(source, v=map(int, "123")) == [(1, 2), (2, 3)]


def test_only_a_consumer_that_takes_everything_reads_ahead():
    log = []
    for number in things.count_up(log.append):
        assert log[-1] == number
        if number == 2:
            break
    assert list(run("result = (n for n in range(1000))")) == list(range(1000))
    with pytest.raises(ZeroDivisionError):
        list(run("result = (1 / n for n in (2, 1, 0))"))


def test_a_result_can_be_held_and_handed_back():
    purse = [things.Money(2), things.Money(5)]
    assert run("result = sum(coin.pence for coin in purse)", purse=purse) == 7
    assert echo(purse[0]) is purse[0]


def test_a_mocked_keyboard_interrupt_is_an_ordinary_exception():
    with mock.patch("builtins.input", side_effect=KeyboardInterrupt):
        assert run("try: input()\nexcept KeyboardInterrupt: result = 'bye'") == "bye"
        with pytest.raises(KeyboardInterrupt):
            run("input()")


def test_a_generic_class_takes_parameters():
    assert run("result = box.held", box=things.Box[int](3)) == 3


def test_objects_can_be_subclassed():
    class Doubled(things.Basket):
        def __init__(self, item):
            super().__init__(item, item)

        def size(self):
            return super().size() + 10

    basket = Doubled("tea")
    assert len(basket) == 12 and basket.items == ["tea", "tea"]
    assert isinstance(basket, things.Basket) and type(basket) is Doubled


def test_objects_are_not_shown_a_failure_that_passes_through_their_with_block(capsys):
    with pytest.raises(AssertionError, match="7719"), things.Nosy():
        assert echo(1) == 7719
    assert capsys.readouterr().out == "AssertionError()\n"


def test_a_librarys_exception_is_the_real_one():
    with pytest.raises(urllib.error.URLError, match="down"):
        run("import urllib.error; raise urllib.error.URLError('down')")
    with pytest.raises(iniconfig.ParseError) as caught:
        run("import iniconfig; iniconfig.IniConfig('settings', data='=')")
    assert caught.value.path == "settings"


def test_an_exception_keeps_its_context_and_notes():
    with pytest.raises(ValueError) as caught:
        run("e = ValueError(); e.__notes__ = ['see']\ntry: 1 / 0\nexcept Exception: raise e")
    assert type(caught.value.__context__) is ZeroDivisionError
    assert caught.value.__notes__ == ["see"]


def test_a_test_that_names_a_silent_exception_gets_it():
    with pytest.raises(StopIteration):
        run("next(iter([]))")
    unittest.TestCase().assertRaises(KeyboardInterrupt, run, "raise KeyboardInterrupt")


def test_items_before_an_error_arrive():
    taken = []
    with pytest.raises(ZeroDivisionError):
        taken.extend(run("result = (1 // n for n in (1, 0))"))
    assert taken == [1]


def test_a_path_keeps_its_kind():
    path = echo(pathlib.Path("a/b"))
    assert isinstance(path, pathlib.Path) and repr(path.parent) == "PosixPath('a')"
    assert copy.deepcopy(path) == path and run("result = p.exists()", p=path) is False
    assert type(echo(pathlib.PurePosixPath("a"))) is pathlib.PurePosixPath


def test_the_subject_can_leave_private_marks_on_the_checks_objects():
    class Node:
        _own = 1

    node = Node()
    assert run("n._seen = 1; result = n._seen; del n._seen", n=node) == 1
    with pytest.raises(AttributeError):
        run("n._own = 2", n=node)
    assert vars(node) == {}


def test_objects_of_standard_classes_are_known_as_such():
    address = run("import ipaddress; result = ipaddress.ip_address('10.0.0.1')")
    assert isinstance(address, ipaddress.IPv4Address)
    stack = things.Stack()
    assert isinstance(stack, list) and stack.__class__ is things.Stack


def test_a_set_of_the_workers_own_making_is_compared_as_a_set():
    assert things.Letters() == {"a", "b"} and things.Letters() != {"a"}


def test_the_class_of_an_argument_can_be_looked_into():
    source = "result = dataclasses.is_dataclass(v), hasattr(type(v), 'getvalue')"
    assert run(source, v=iter([])) == (False, False)
    assert run(source, v=io.StringIO()) == (False, True)


def test_what_the_subject_adds_to_the_checks_exception_arrives():
    error = OSError(2, "gone")
    with pytest.raises(OSError) as caught:
        run("try: f()\nexcept OSError as e: e.tries = 3; raise", f=mock.Mock(side_effect=error))
    assert caught.value is error and (error.errno, error.tries) == (2, 3)


def test_the_workers_objects_can_be_keys():
    table = {things.Money(1): "a", things.Money(2): "b"}
    assert run("result = table[Money(2)]", table=table) == "b"
    run("class Key(list): __hash__ = lambda self: 1\ntable[Key()] = 'c'", table=table)
    assert list(table.values()) == ["a", "b", "c"]
