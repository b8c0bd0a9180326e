"""The runner relies on private names of pytest's. Run these before raising its upper bound."""

import tomllib
import traceback
from importlib import import_module

import pytest
from packaging.requirements import Requirement

from tests.support import ROOT


def test_the_bound_admits_this_pytest_and_no_later_minor_release():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (wanted,) = (r for r in map(Requirement, project["dependencies"]) if r.name == "pytest")
    major, minor = pytest.version_tuple[:2]
    assert pytest.__version__ in wanted.specifier
    assert f"{major}.{minor + 1}" not in wanted.specifier


def test_the_plugins_that_the_launcher_preloads_are_listed_where_it_looks():
    plugins = import_module("_pytest.config").default_plugins
    assert "skipping" in plugins and all(import_module(f"_pytest.{name}") for name in plugins)


def test_outcomes_are_raised_from_the_module_by_which_the_runner_knows_them():
    with pytest.raises(import_module("_pytest.outcomes").OutcomeException) as caught:
        pytest.importorskip("no_such_module")
    frames = [frame for frame, _ in traceback.walk_tb(caught.tb)]
    assert frames[-1].f_globals["__name__"] == "_pytest.outcomes"
