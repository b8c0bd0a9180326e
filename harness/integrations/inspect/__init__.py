"""The harness as a sandbox of Inspect's. Inspect finds this package by its entry point."""

from harness.integrations.inspect.config import HarnessConfig
from harness.integrations.inspect.grading import hidden_checks, suite_dataset
from harness.integrations.inspect.sandbox import HarnessSandbox

__all__ = ["HarnessConfig", "HarnessSandbox", "hidden_checks", "suite_dataset"]
