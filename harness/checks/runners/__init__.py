"""Test runners other than pytest: what steers each one, and how its report is had and read."""
