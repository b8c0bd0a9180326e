"""The names in a run's output folder, and in its part of the sealed store."""

RECEIPT = "receipt.json"
PAGE = "receipt.html"
ENVELOPE = "receipt.dsse.json"
JOURNAL = "journal.jsonl"
PATCH = "changes.patch"
PARTIAL_PATCH = "partial.patch"
"""This stands in the place of PATCH when some of its files are withheld."""
OUTPUT_FILES = (RECEIPT, PAGE, ENVELOPE, JOURNAL, PATCH, PARTIAL_PATCH)
SIGNED_FILES = (RECEIPT, PAGE, JOURNAL, PATCH, PARTIAL_PATCH)

# The sealed store also has the originals of the journal and of the patches.
SEALED_CHECKS = "checks.jsonl"
SEALED_NOTES = "notes.jsonl"
SEALED_UNMASKED = "unmasked.jsonl"
"""The events in which the journal masks check text, with that text."""
SEALED_WORK = "work.tar"
SEALED_UNDO = "undo.tar"
"""What an in-place run's work replaced, in the format of SEALED_WORK."""
SEALED_SECRETS = "secrets.json"
"""The secrets that the work holds, which a run that starts from it may not know."""
SEALED_ORIGIN = "origin.json"
"""The task and the workspace that the run was given."""
SEALED_UNGRADED = "ungraded.json"
"""The masked receipt as it stood when the work had ended by itself, and grading began."""

FIRST_PREV = "0" * 64

MAX_LINE_BYTES = 64 << 20
"""The most that a line of the journal, or receipt.json, may hold."""
MAX_FILE_BYTES = 512 << 20
"""The most that the page or a patch may hold."""
