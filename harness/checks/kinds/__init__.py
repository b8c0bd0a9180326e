"""One class for each kind of check."""

from importlib import import_module

from harness.checks.inventory import Inventory
from harness.checks.kinds.base import Kind
from harness.task import Check

_CLASSES = {
    "pytest": "PytestKind",
    "python": "PythonKind",
    "command": "CommandKind",
    "runner": "RunnerKind",
}


def kind_of(inventory: Inventory, check: Check, workspace: str = "/workspace") -> Kind:
    """The object for `check`. `workspace` is the path at which the worker saw the tree."""
    # Imported only when used, so that no task pays for the report readers of another kind.
    module = import_module(f"{__name__}.{check.kind}")
    kind: type[Kind] = getattr(module, _CLASSES[check.kind])
    return kind(inventory, check, workspace)
