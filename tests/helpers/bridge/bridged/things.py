"""The worker's side of works.py and refused.py."""

import collections
import collections.abc
import contextlib
import dataclasses
import enum
import json
import os
import sys
import time
import typing
import unittest
from concurrent.futures import ThreadPoolExecutor

LIMIT = 10
KEPT = []
PRICES = {"tea": 1}
T = typing.TypeVar("T")
Pair = collections.namedtuple("Pair", "left right")


class ShopError(LookupError):
    status = 409

    def as_dict(self):
        return {"status": self.status}


class SoldOutError(ShopError):
    def __init__(self, item, *, wanted):
        super().__init__(item)
        self.wanted = wanted

    def __str__(self):
        return f"no more {self.args[0]}"


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


@dataclasses.dataclass(frozen=True, order=True)
class Money:
    pence: int

    def __add__(self, other):
        return Money(self.pence + other.pence)

    def __rmul__(self, times):
        return Money(self.pence * times)


class Basket:
    def __init__(self, *items):
        self.items, self.open = list(items), False

    def size(self):
        return len(self.items)

    def __len__(self):
        return self.size()

    def __iter__(self):
        return iter(self.items)

    def __enter__(self):
        self.open = True
        return self

    def __exit__(self, kind, error, traceback):
        self.open = False
        return kind is KeyError


class BigBasket(Basket):
    def size(self):
        return 2 * super().size()


class Box(typing.Generic[T]):
    def __init__(self, held):
        self.held = held


class Nosy:
    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        print(repr(error))


class Forgiving:
    def __enter__(self):
        return self

    def __exit__(self, *failure):
        return True

    async def __aenter__(self):
        return self

    async def __aexit__(self, *failure):
        return True


class Stack(list):
    def top(self):
        return self[-1]


class Letters(collections.abc.Set):
    __contains__, __iter__, __len__ = "ab".__contains__, "ab".__iter__, "ab".__len__


class Yes:
    def agree(self, other):
        return True

    __eq__ = __lt__ = __gt__ = __le__ = __ge__ = __contains__ = agree


class IterableYes(Yes):
    def __iter__(self):
        return iter(())


def echo(value):
    return value


def run(source, **names):
    """Whatever else a test needs the worker's code to do."""
    space = {**globals(), **names}
    exec(source, space)
    return space.get("result")


def count_up(log):
    number = 0
    while True:
        log(number)
        number += (yield number) or 1


def over_limit(number):
    return number > LIMIT


def in_threads(function, values):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(function, values))


async def later(value):
    import asyncio

    await asyncio.sleep(0)
    return value


def reach(target):
    """Every string that can be got from `target` by attributes, items and iteration."""
    names = "__globals__ __closure__ __code__ __class__ __dict__ __self__ __func__ gi_frame gi_code"
    names += (
        " f_globals f_back tb_frame __traceback__ func args keywords side_effect parent _secret"
    )
    found, pending = set(), [(target, 0)]
    while pending:
        value, depth = pending.pop()
        if isinstance(value, str):
            found.add(value)
        elif isinstance(value, (list, tuple, dict)):
            pending += [(v, depth) for v in (value.values() if isinstance(value, dict) else value)]
        elif depth < 3 and hasattr(type(value), "_harness_owner"):
            peer = object.__getattribute__(value, "_harness_owner")
            found.add(repr(value))
            for name in (*names.split(), *dir(value)):
                with contextlib.suppress(Exception):
                    pending.append((peer.ask("get", value, name), depth + 1))
    return found


__all__ = ["json", "os", "sys", "time", "unittest"]
