"""The names in a run's output folder, and in its part of the sealed store."""

RECEIPT = "receipt.json"
PAGE = "receipt.html"
ENVELOPE = "receipt.dsse.json"
JOURNAL = "journal.jsonl"
PATCH = "changes.patch"
PARTIAL_PATCH = "partial.patch"
"""Stands in the place of PATCH when some of its files are withheld."""
OUTPUT_FILES = (RECEIPT, PAGE, ENVELOPE, JOURNAL, PATCH)
SIGNED_FILES = (RECEIPT, PAGE, JOURNAL, PATCH, PARTIAL_PATCH)

# The sealed store also has the originals of the journal and of the patches.
SEALED_CHECKS = "checks.jsonl"
SEALED_NOTES = "notes.jsonl"
SEALED_WORK = "work.tar"

FIRST_PREV = "0" * 64
