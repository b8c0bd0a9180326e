"""Whose file is whose in a check's clone, and which module wins when two share a name."""

from __future__ import annotations

import os
import re
import sys
import zipimport
from collections.abc import Iterable, Iterator
from importlib import machinery, util
from types import FrameType, ModuleType
from typing import Any

from harness_helpers.bridge import source
from harness_helpers.runner.interpreter import within

_LOADERS = (
    (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
    (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
    (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
)
_MACHINERY = ("importlib", "_frozen_importlib", "harness_helpers.")


class Files:
    """Tells the check's own files from the worker's."""

    def __init__(self, config: dict[str, Any]) -> None:
        self.workspace: str = os.path.realpath(config["workspace"])
        self.own = {os.path.join(self.workspace, path) for path in config["own"]}
        """The files that the task's author wrote to run in the check."""
        self.own_stems: set[str] = set()
        """The author's modules without their suffix, and each folder above one."""
        for path in config["own"]:
            stem = path[:-3] if path.endswith(".py") else ""
            while stem.strip("/"):
                self.own_stems.add(os.path.join(self.workspace, stem))
                stem = os.path.dirname(stem)
        self.known = frozenset(config["known"])
        """Top-level modules that the task itself has, in its workspace or its solution."""

    def in_workspace(self, path: str) -> bool:
        return within(os.path.abspath(path), self.workspace) or within(
            os.path.realpath(path), self.workspace
        )

    def is_own(self, path: str) -> bool:
        return path in self.own or os.path.realpath(path) in self.own

    def is_workers(self, path: str) -> bool:
        return not self.is_own(path) and self.in_workspace(path)

    def own_sources(self) -> Iterator[bytes]:
        for path in self.own:
            if path.endswith(".py") and os.path.isfile(path):
                with open(path, "rb") as file:
                    yield file.read()

    def in_check(self, name: str) -> bool:
        """Whether the check has a top-level module of this name."""
        return any(os.path.abspath(os.path.join(p, name)) in self.own_stems for p in sys.path)

    def installed(self, name: str) -> bool:
        """Whether a module of this name lies outside the workspace."""
        outside = [entry for entry in sys.path if not self.in_workspace(entry)]
        spec = machinery.PathFinder.find_spec(name, outside)
        return spec is not None and spec.has_location

    def imports(self, name: str) -> bool:
        """Whether a file of the check's has a statement that imports this top-level module."""
        word = re.escape(name).encode()
        statement = re.compile(
            rb"\bfrom +%s\b|(?:^|[;:]) *import +(?:[\w. ]+, *)*%s\b" % (word, word), re.M
        )
        return any(map(statement.search, self.own_sources()))


def is_standard(name: str) -> bool:
    top = os.path.dirname(os.__file__)
    return machinery.PathFinder.find_spec(name, [top, f"{top}/lib-dynload"]) is not None


def importer() -> FrameType:
    """The frame that asked for the import which is under way."""
    frames = list(source.stack(sys._getframe()))
    return next((f for f in frames if not source.module_of(f).startswith(_MACHINERY)), frames[-1])


class Finder(machinery.FileFinder):
    """Finds modules in one folder of the workspace. One that the worker added shadows nothing."""

    def __init__(self, folder: str, files: Files) -> None:
        super().__init__(folder, *_LOADERS)
        self.files = files

    def find_spec(self, name: str, target: ModuleType | None = None) -> machinery.ModuleSpec | None:
        stem = os.path.join(os.path.realpath(self.path), name.rpartition(".")[2])
        for path in (stem + "/__init__.py", stem + ".py"):
            if path in self.files.own and os.path.isfile(path):
                return util.spec_from_file_location(name, path)
        spec = super().find_spec(name, target)
        if spec is None or spec.origin is None or self.files.is_own(spec.origin):
            return spec
        if stem not in self.files.own_stems and self.withholds(name):
            return None
        if stem in self.files.own_stems:
            if spec.submodule_search_locations or self.keeps_its_place(name):
                return self.filter_spec(spec)
            # The check has a folder of this name with no __init__.py, which a file would hide.
            spec = machinery.ModuleSpec(name, None)
            spec.submodule_search_locations = [stem]
            return spec
        if "." in name or self.keeps_its_place(name):
            return self.filter_spec(spec)
        if self.files.in_check(name):
            return None
        # The worker's own code gets the worker's module, as it would outside a check.
        asker = importer().f_code.co_filename
        is_for_worker = os.path.isabs(asker) and self.files.is_workers(asker)
        is_private = is_for_worker and not self.files.imports(name)
        return None if self.files.installed(name) and not is_private else self.filter_spec(spec)

    def withholds(self, name: str) -> bool:
        """Whether the import under way must act as if the worker had no such module."""
        return False

    def keeps_its_place(self, name: str) -> bool:
        """Whether the workspace's top-level module wins over any other of its name."""
        return name in self.files.known

    def filter_spec(self, spec: machinery.ModuleSpec) -> machinery.ModuleSpec | None:
        return spec


def guard(files: Files, finder: type[Finder] = Finder, archives: bool = True) -> None:
    """Put `finder` in charge of every folder of the workspace, however it gets on the path."""

    def hook(entry: str) -> Any:
        if not files.in_workspace(entry):
            raise ImportError("not in the workspace")
        # Without `archives`, an archive of the worker's gets a finder that finds nothing in it.
        if not os.path.isdir(entry) and (archives or any(within(entry, p) for p in files.own)):
            return zipimport.zipimporter(entry)
        return finder(os.path.abspath(entry), files)

    sys.path_hooks.insert(0, hook)
    for entry in list(sys.path_importer_cache):
        if within(os.path.abspath(entry), files.workspace):
            del sys.path_importer_cache[entry]


def make_way(names: Iterable[str], folders: Iterable[str]) -> None:
    """Forget each preloaded module that one of `folders` has its own version of."""
    for name in set(names).intersection(sys.modules):
        origin = getattr(getattr(sys.modules[name], "__spec__", None), "origin", None) or ""
        paths = [os.path.join(f, name + end) for f in folders for end in (".py", "/__init__.py")]
        if origin.startswith("/") and origin not in paths and any(map(os.path.isfile, paths)):
            for loaded in [key for key in sys.modules if key.partition(".")[0] == name]:
                del sys.modules[loaded]
