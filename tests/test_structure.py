"""The rules that shape the source."""

import ast
import re
import subprocess
import sys
from importlib import import_module

import pytest

import harness
from tests.support import MEDIAN, ROOT

# Imports run downward only.
LAYERS = [
    "__main__",
    "cli",
    "importers integrations",
    "bench",
    "authoring doctor",
    "async_run regrade",
    "run",
    "grading",
    "system_changes",
    "worker",
    "starting_tree output",
    "preflight",
    "run_config",
    "request",
    "environments",
    "recovery custody",
    "results",
    "agents",
    "checks",
    "pages",
    "evidence",
    "masking",
    "teardown",
    "workspace",
    "images helper_sandbox",
    "state",
    "sandbox",
    "background",
    "trees",
    "task",
    "caller descriptors forks json_size userfiles",
    "errors",
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names.split()}
RELEASED = {
    "agents.model": "ModelAgent",
    "agents.outside": "CommandAgent PresetAgent",
    "agents.script": "ScriptAgent",
    "agents.select": "AgentChoice",
    "agents.solution": "SolutionAgent",
    "errors": "HarnessError Interrupted Refusal",
    "evidence.receipt": "Receipt",
    "recovery": "recover",
    "run": "check_task run_task",
    "sandbox.launcher": "Launcher",
    "task": "Task load_task",
}
ROOT_SIDE = sorted((ROOT / "harness").rglob("*.py"))
IN_A_RUN = [path for path in ROOT_SIDE if "importers" not in path.parts]
HELPERS = sorted((ROOT / "helpers").rglob("*.py"))


def imports(path):
    """Those that run, so not the ones under TYPE_CHECKING."""
    pending = [ast.parse(path.read_text())]
    for node in pending:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
            pending += ast.iter_child_nodes(node)


def test_imports_run_downward_only():
    upward = []
    for path in ROOT_SIDE:
        layer = path.relative_to(ROOT / "harness").parts[0].removesuffix(".py")
        for name in imports(path) if layer != "__init__" else ():
            top, _, rest = name.partition(".")
            if top == "harness" and DEPTH.get(rest.split(".")[0], 99) < DEPTH[layer]:
                upward.append(f"{path.name} imports {name}")
    assert upward == []


def test_helpers_import_only_the_standard_library_and_prctl():
    allowed = {*sys.stdlib_module_names, "prctl", "harness_helpers"}
    for path in HELPERS:
        runner = (
            {"pytest", "_pytest", "pluggy"} if {"runner", "bridge"} & set(path.parts) else set()
        )
        assert {name.split(".")[0] for name in imports(path)} <= allowed | runner, path


@pytest.mark.parametrize(
    ("pattern", "paths", "doors"),
    [
        (r"\b[fl]?chown\(", ROOT_SIDE, ["ownership.py"]),
        (r"\.(kill|killpg|terminate|send_signal|pidfd_send_signal)\(", ROOT_SIDE, ["processes.py"]),
        (r"import ctypes|from ctypes", ROOT_SIDE + HELPERS, ["syscalls.py"]),
        (r"register_at_fork|socketpair|(?m:^\w.*threading\.R?Lock\(\))", ROOT_SIDE, ["forks.py"]),
        (r"(?<!`)subprocess\.(run|Popen|check_\w+)\(|TemporaryDirectory", IN_A_RUN, ["forks.py"]),
        (r"import pickle|from pickle|marshal\.loads", HELPERS, []),
    ],
    ids=["ownership", "signals", "system calls", "forks", "programs", "pickle"],
)
def test_one_door_each(pattern, paths, doors):
    assert [path.name for path in paths if re.search(pattern, path.read_text())] == doors


def test_only_a_bench_shares_the_locks_on_its_files_with_forks():
    texts = {f"{path.parent.name}/{path.name}": path.read_text() for path in ROOT_SIDE}
    locking = [name for name, text in texts.items() if re.search(r"flock\(|OFD_SETLK", text)]
    # The journal gets its descriptor from evidence/store.py.
    sharing = ["bench/folder.py", "evidence/journal.py"]
    assert [name for name in locking if "Unshared" not in texts[name]] == sharing


def loaded_by(*args):
    command = [sys.executable, "-X", "importtime", "-P", "-m", "harness", *args]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return set(re.findall(r"^import time:.*\| +(\w+)$", done.stderr, re.MULTILINE))


def test_a_command_imports_only_what_it_uses():
    assert "typer" in (for_help := loaded_by("--help"))
    assert not for_help & {"pydantic", "pyroute2", "psutil", "cryptography"}
    assert not loaded_by("run", MEDIAN, "--solution") & {"openai", "anthropic", "aiohttp"}


def test_every_test_that_the_docs_name_exists():
    defined = "".join(path.read_text() for path in (ROOT / "tests").rglob("*.py"))
    promises = (ROOT / "docs/privilege-separation.md").read_text()
    named = re.findall(r"`(test_\w+)`", promises)
    assert named and [name for name in named if f"def {name}(" not in defined] == []


def test_nothing_is_planted_among_the_loaded_modules():
    assert [path.name for path in ROOT_SIDE if "sys.modules" in path.read_text()] == []


def test_the_privileged_helpers_reach_outside_their_folder_only_after_the_drop():
    outside = {
        (path.name, name)
        for path in HELPERS
        for name in imports(path)
        if "privileged" in path.parts and re.match(r"harness_helpers\.(?!privileged)", name)
    }
    after_the_drop = ("edits", "opens", "roles")
    assert outside == {("payload.py", f"harness_helpers.{name}") for name in after_the_drop}


@pytest.mark.parametrize(("module", "names"), RELEASED.items())
def test_released_names_keep_their_module_paths(module, names):
    for name in names.split():
        assert getattr(import_module(f"harness.{module}"), name) is getattr(harness, name)
        assert name in harness.__all__
