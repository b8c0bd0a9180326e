"""`State`, at the path that it was released under. It is defined in `harness.state.folder`."""

from harness.state.folder import State

__all__ = ["State"]
