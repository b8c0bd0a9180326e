"""Keeping check text and secrets out of everything that is written or printed."""
