"""The bridge between a split check and its subject. Like the runner, it keeps to Python 3.7."""
