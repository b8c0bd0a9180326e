"""The old name of runner/split.py, kept until its callers have moved."""

from harness_helpers.runner.split import extend_to_children, install

__all__ = ["extend_to_children", "install"]
