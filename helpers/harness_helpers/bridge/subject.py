"""The old name of runner/subject.py, kept until its callers have moved."""

from harness_helpers.runner.subject import run

__all__ = ["run"]
