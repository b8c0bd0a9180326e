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
    "reward": "RewardKind",
}


def kind_of(inventory: Inventory, check: Check, workspace: str = "/workspace") -> Kind:
    """The object for `check`. `workspace` is the path at which the worker saw the tree."""
    # Imported only when used, so that no task pays for the report readers of another kind.
    name = "reward" if check.reward else check.kind
    kind: type[Kind] = getattr(import_module(f"{__name__}.{name}"), _CLASSES[name])
    return kind(inventory, check, workspace)
