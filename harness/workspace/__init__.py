"""Handing a user's folder to the worker and restoring it, and what a workspace needs of git."""
