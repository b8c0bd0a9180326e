"""The state folder, and what a live run holds in it: its record, its uids and its processes."""
