"""The filesystem helper: every tool call, run as the worker. The kernel decides what is allowed."""
