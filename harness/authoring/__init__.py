"""Tools for whoever writes a task: a first draft, validation and lints."""
