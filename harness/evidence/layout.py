"""The names in a run's output folder, and in its part of the sealed store."""

RECEIPT = "receipt.json"
PAGE = "receipt.html"
ENVELOPE = "receipt.dsse.json"
JOURNAL = "journal.jsonl"
PATCH = "changes.patch"
OUTPUT_FILES = (RECEIPT, PAGE, ENVELOPE, JOURNAL, PATCH)

# The sealed store also has the originals of JOURNAL and PATCH.
SEALED_CHECKS = "checks.jsonl"
SEALED_NOTES = "notes.jsonl"

FIRST_PREV = "0" * 64
