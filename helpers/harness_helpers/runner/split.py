"""Under split trust, importing a module of the worker's gives a bridge, and runs nothing here."""

from __future__ import annotations

import builtins
import json
import os
import sys
from collections.abc import Callable
from importlib import import_module, machinery
from types import CodeType, FrameType, ModuleType
from typing import Any

from harness_helpers.bridge import proxies, source
from harness_helpers.bridge.check_end import CheckEnd
from harness_helpers.bridge.check_server import REMEDY, cannot_cross
from harness_helpers.runner import imports, optional_imports

SETTINGS = "HARNESS_SPLIT"
# These are the names by which pytest and unittest take orders from a test module.
_ORDERS = (
    "pytest",
    "collect_ignore",
    "load_tests",
    "test",
    "Test",
    "setup",
    "setUp",
    "teardown",
    "tearDown",
)
_ORDERS_OF_A_SCRIPT = ("load_tests", "setUpModule", "tearDownModule")
_BUILTINS = frozenset(vars(builtins)) | {"exit", "quit"}
# These modules import what the check names, as `mock.patch` does.
_IMPORT_BY_NAME = ("_pytest.", "unittest.", "mock.", "pkgutil.", "runpy.")
_RUNNERS = ("_pytest", "pytest", "pluggy", "xdist")


class Module(proxies.Forwarding, ModuleType):
    """Stands in the check for a module that was imported in the subject."""

    def __getattr__(self, name: str) -> Any:
        loader: Loader = vars(self)["_harness_loader"]
        if proxies.OWNER not in vars(self) or loader.has_own(self, name):
            raise AttributeError(name)
        caller = sys._getframe(1)
        if name == "__all__" and _is_importing(caller):
            return loader.star(self, caller)
        # Should pytest take this for a package of tests, it gets no orders from it.
        if name.startswith(("pytest_", "pytestmark")):
            raise AttributeError(name)
        return loader.as_imported(self, name, proxies.owner_of(self).attribute(self, name, caller))

    def __setattr__(self, name: str, value: object) -> None:
        is_child = isinstance(value, ModuleType) and value.__name__ == f"{self.__name__}.{name}"
        if proxies.is_dunder(name) or (is_child and self._harness_loader.has_own(self, name)):
            vars(self)[name] = value
        elif not is_child:
            super().__setattr__(name, value)


def _is_importing(frame: FrameType) -> bool:
    """Whether `frame` wants `__all__` for an `import *`, and not to look at it."""
    is_star = source.instruction(frame) in ("IMPORT_STAR", "CALL_INTRINSIC_1")
    return is_star or frame.f_code.co_name == "_handle_fromlist"


class Loader:
    """Loads a module of the worker's by having the subject import it."""

    def __init__(self, bridge: CheckEnd, files: imports.Files, for_tests: bool) -> None:
        self._bridge, self._files, self._for_tests = bridge, files, for_tests
        self._imported: set[str] = set()
        self._starred: set[tuple[int, str]] = set()

    def create_module(self, spec: machinery.ModuleSpec) -> ModuleType:
        module = Module(spec.name)
        vars(module)["_harness_loader"] = self
        return module

    def exec_module(self, module: Any) -> None:
        name, path = module.__spec__.name, os.path.abspath(module.__spec__.origin)
        folders = [os.path.abspath(p) for p in sys.path if self._files.in_workspace(p)]
        twin = self._bridge.ask("import", name, path, folders, name in self._imported)
        if not isinstance(twin, (proxies.Proxy, Module)):
            self._bridge.refuse(f"what {name} put in its own place in sys.modules")
        self._imported.add(name)
        self._bridge.references.alias(module, twin)
        vars(module)[proxies.OWNER] = self._bridge

    def get_code(self, name: str) -> CodeType:
        """`python -m` and runpy call this to run a module."""
        module = name[: -len(".__main__")] if name.endswith(".__main__") else name
        if sys.argv[:1] == ["-m"]:
            run_in_subject("-m", module, *sys.argv[1:])
        self._bridge.refuse(f"running {module} by runpy, and not by harness-subject,")

    def has_own(self, package: ModuleType, name: str) -> bool:
        """Whether the check has a module of this name inside the worker's package."""
        folders = vars(package).get("__path__", ())
        return any(os.path.join(folder, name) in self._files.own_stems for folder in folders)

    def as_imported(self, package: ModuleType, name: str, value: Any) -> Any:
        """A submodule that the package imported for itself is the one that the check would get."""
        is_module = isinstance(value, proxies.Proxy) and type(value).__name__ == "module"
        full = f"{package.__name__}.{name}"
        if is_module and "__path__" in vars(package) and value.__name__ == full:
            spec = machinery.PathFinder.find_spec(full, package.__path__)
            if spec is not None and spec.loader is self:  # type: ignore[comparison-overlap]
                return import_module(full)
        return value

    def star(self, module: Module, frame: FrameType) -> list[str]:
        """The names that `import *` binds. None replaces anything that the check relies on."""
        names = self._bridge.ask("star", module)
        if type(names) is not list or not all(type(name) is str for name in names):
            self._bridge.refuse(f"the __all__ of {module.__name__}")
        if frame.f_code.co_name == "_handle_fromlist":
            return []
        space, bound = frame.f_globals, []
        for name in names:
            taken = name in space and (id(space), name) not in self._starred
            orders = name.startswith(_ORDERS if self._for_tests else _ORDERS_OF_A_SCRIPT)
            if taken or orders or name in _BUILTINS or proxies.is_dunder(name):
                self._bridge.note(f"`import *` left out {name!r:.80}. Import it by name if wanted.")
            else:
                self._starred.add((id(space), name))
                bound.append(name)
        return bound


def run_in_subject(*args: str) -> None:
    """Turn this Python, which the check started on the worker's program, into harness-subject."""
    client = os.path.join(os.path.dirname(proxies.__file__), "client.py")
    os.execv(sys.executable, [sys.executable, "-I", "-S", client, "python3", *args])


def install(config: dict[str, Any], files: imports.Files, note: Callable[[str], None]) -> CheckEnd:
    bridge = CheckEnd(config, files.is_own, note)
    loader = Loader(bridge, files, for_tests=config["kind"] != "python")

    module_paths = frozenset(config["module_paths"])

    def clash(name: str) -> None:
        """The runner needs its own copy of a module that the task has, and a process has one."""
        places = [os.path.join(files.workspace, folder, name) for folder in ("", "src", "lib")]
        is_here = any(os.path.isfile(p + end) for p in places for end in (".py", "/__init__.py"))
        if is_here and not imports.is_standard(name) and files.imports(name):
            message = f"the runner itself uses {name}, so the worker's cannot be tested. {REMEDY}."
            bridge.violations.append(message)
            note(message)

    class Finder(imports.Finder):
        def __init__(self, folder: str, files: imports.Files) -> None:
            super().__init__(folder, files)
            if os.path.isfile(folder):
                note(cannot_cross(f"loading the worker's {os.path.basename(folder)} by its path"))

        def is_tasks(self, name: str) -> bool:
            """Whether the task has this module in this very folder, and not only a namesake."""
            stem = os.path.join(os.path.realpath(self.path), name.rpartition(".")[2])
            return os.path.relpath(stem, files.workspace) in module_paths

        def keeps_its_place(self, name: str) -> bool:
            if not self.is_tasks(name) or files.in_check(name):
                return False
            if imports.is_standard(name):
                note(f"{name} is a standard module too, which wins. Rename it. Or: {REMEDY}.")
                return False
            # A library keeps an installed copy, unless the check would then get that one too.
            if _check_asks(files) or not files.installed(name):
                return True
            if source.module_of(imports.importer()).startswith(_RUNNERS):
                clash(name)
                return False
            return files.imports(name)

        def filter_spec(self, spec: machinery.ModuleSpec) -> machinery.ModuleSpec | None:
            # A library that tries for an optional module must not be given the worker's.
            if spec.name.partition(".")[0] not in files.known and not _check_asks(files):
                return None
            spec.loader = loader  # type: ignore[assignment]
            return spec

        def withholds(self, name: str) -> bool:
            top = name.partition(".")[0]
            is_in_workers_package = isinstance(sys.modules.get(name.rpartition(".")[0]), Module)
            if is_in_workers_package or self.is_tasks(name) or not _check_asks(files):
                return False
            # A solution has every module that the check needs, though a build may put it elsewhere.
            is_foreign = top not in files.known and top not in config["namespaces"]
            if not ((is_foreign and config["has_solution"]) or optional_imports.is_optional(files)):
                return False
            note(
                f"the check can do without {name}, so it is not given the worker's new file. If "
                "the task asks for that file, put it in solution/, or an empty one in workspace/."
            )
            return True

    for name in files.known.intersection(sys.modules):
        clash(name)
    imports.guard(files, Finder, archives=False)
    for kind in (
        machinery.SourceFileLoader,
        machinery.SourcelessFileLoader,
        machinery.ExtensionFileLoader,
    ):
        _divert(kind, loader, files)
    if config["objects"]:
        _extend_json(bridge)
    if hasattr(sys, "addaudithook"):
        sys.addaudithook(_last_defence(bridge, files))
    return bridge


def _check_asks(files: imports.Files) -> bool:
    """Whether the import under way is the check's, or that of a name which the check gave."""
    frame = imports.importer()
    home = source.module_of(frame)
    if home == "__main__" or files.is_own(frame.f_code.co_filename):
        return True
    return f"{home}.".startswith(_IMPORT_BY_NAME) and source.instruction(frame) != "IMPORT_NAME"


def _divert(kind: Any, loader: Loader, files: imports.Files) -> None:
    """Bridge modules that are loaded by path too, as an editable install's finder loads them."""
    create, execute = kind.create_module, kind.exec_module

    def create_module(self: Any, spec: machinery.ModuleSpec) -> Any:
        return loader.create_module(spec) if files.is_workers(self.path) else create(self, spec)

    def exec_module(self: Any, module: ModuleType) -> None:
        if isinstance(module, Module):
            loader.exec_module(module)
        else:
            execute(self, module)

    kind.create_module, kind.exec_module = create_module, exec_module


def _extend_json(bridge: CheckEnd) -> None:
    """json's encoder asks for an object's real type, which for a stand-in is never dict or list."""
    original = json.JSONEncoder.default

    def default(self: json.JSONEncoder, o: object) -> Any:
        value = bridge.as_json(o)
        return original(self, o) if value is NotImplemented else value

    json.JSONEncoder.default = default  # type: ignore[method-assign]


def _last_defence(bridge: CheckEnd, files: imports.Files) -> Callable[[str, Any], None]:
    def hook(event: str, args: tuple[Any, ...]) -> None:
        if event == "exec":
            path = getattr(args[0], "co_filename", "<")
            if not path.startswith("<") and files.is_workers(path) and os.path.isfile(path):
                bridge.refuse(f"running the worker's {os.path.basename(path)} inside the check")

    return hook


def extend_to_children(config: dict[str, Any]) -> None:
    """Have each Python that the check starts keep to the same rules."""
    path = os.path.join(config["exchange"], "settings.json")
    keys = ("workspace", "exchange", "objects", "own", "has_solution")
    keys_of_modules = ("known", "module_paths", "namespaces")
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(
            json.dumps(
                {"kind": "command", **{key: config[key] for key in (*keys, *keys_of_modules)}}
            )
        )
    os.environ[SETTINGS] = path
    folder = os.path.join(config["lib"], "harness_helpers/runner/children")
    os.environ["PYTHONPATH"] = ":".join(filter(None, (folder, os.environ.get("PYTHONPATH"))))


def enter_child() -> None:
    import atexit

    with open(os.environ[SETTINGS]) as file:
        config = json.load(file)
    files = imports.Files(config)
    argv = getattr(sys, "argv", [""])
    if argv[0] not in ("", "-", "-c", "-m") and files.is_workers(argv[0]):
        run_in_subject(*argv)
    bridge = install(config, files, lambda text: print(f"harness: {text}", file=sys.stderr))
    # Nobody would see who raised SystemExit(0) here, nor that a BridgeError had been caught.
    bridge.references.may_exit = False

    @atexit.register
    def fail_after_violation() -> None:
        if bridge.violations:
            sys.stdout.flush()
            os._exit(1)
