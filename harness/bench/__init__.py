"""Suites, importers and schedulers."""
