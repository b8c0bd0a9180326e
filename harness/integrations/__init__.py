"""Adapters through which other frameworks use the harness. Each needs an extra."""
