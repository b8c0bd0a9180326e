"""The tree that the worker gets: copying it, or handing it over and restoring it."""
