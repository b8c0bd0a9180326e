"""Run a coding agent on a task, grade it with hidden checks, and leave a receipt.

    receipt = harness.run_task("tasks/median", harness.ScriptAgent("fix.jsonl"))

Names load on first use, so that `harness --help` pays for none of them.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness.agents.model import ModelAgent as ModelAgent
    from harness.agents.outside import CommandAgent as CommandAgent
    from harness.agents.outside import PresetAgent as PresetAgent
    from harness.agents.script import ScriptAgent as ScriptAgent
    from harness.agents.select import AgentChoice as AgentChoice
    from harness.agents.solution import SolutionAgent as SolutionAgent
    from harness.async_run import AsyncRun as AsyncRun
    from harness.errors import Cancelled as Cancelled
    from harness.errors import HarnessError as HarnessError
    from harness.errors import Interrupted as Interrupted
    from harness.errors import Refusal as Refusal
    from harness.evidence.receipt import Receipt as Receipt
    from harness.recovery import recover as recover
    from harness.regrade import regrade_run as regrade_run
    from harness.run import Run as Run
    from harness.run import check_task as check_task
    from harness.run import run_task as run_task
    from harness.sandbox.launcher import Launcher as Launcher
    from harness.task import Task as Task
    from harness.task import load_task as load_task

__version__ = "0.1.0"

_MODULES = {
    "AgentChoice": "agents.select",
    "AsyncRun": "async_run",
    "Cancelled": "errors",
    "CommandAgent": "agents.outside",
    "HarnessError": "errors",
    "Interrupted": "errors",
    "Launcher": "sandbox.launcher",
    "ModelAgent": "agents.model",
    "PresetAgent": "agents.outside",
    "Receipt": "evidence.receipt",
    "Refusal": "errors",
    "Run": "run",
    "ScriptAgent": "agents.script",
    "SolutionAgent": "agents.solution",
    "Task": "task",
    "check_task": "run",
    "load_task": "task",
    "recover": "recovery",
    "regrade_run": "regrade",
    "run_task": "run",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'harness' has no attribute {name!r}")
    return getattr(import_module(f"harness.{_MODULES[name]}"), name)
