"""The task format: a prompt, a starting tree, hidden checks and limits."""

from harness.task.check import Check
from harness.task.environment import Environment
from harness.task.fields import Network, Trust
from harness.task.limits import Limits
from harness.task.loading import HiddenFile, Task, TaskFile, load_task

__all__ = [
    "Check",
    "Environment",
    "HiddenFile",
    "Limits",
    "Network",
    "Task",
    "TaskFile",
    "Trust",
    "load_task",
]
