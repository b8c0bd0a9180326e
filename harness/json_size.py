"""Counting the keys and values of JSON before it is parsed, when each takes up to 100 bytes."""

import itertools
import re

MAX_VALUES = 4_000_000
"""For one document from elsewhere, such as a provider's reply, a row or a line of a journal."""

# A string's closing quote is optional, so that no text is scanned twice.
_VALUE = r'"(?>[^"\\\n]+|\\.?)*+"?|[\[{]|[\w.+-]+'


def count(text: str, most: int) -> int:
    """The number of keys and values. Counting stops at one more than `most`."""
    return sum(1 for _ in itertools.islice(re.finditer(_VALUE, text), most + 1))


def exceeds(text: str | bytes, limit: int | None = None) -> bool:
    """Bytes are taken as UTF-8, so the caller must parse them as that."""
    limit = MAX_VALUES if limit is None else limit
    if len(text) <= limit:
        return False
    return count(text if isinstance(text, str) else text.decode(errors="replace"), limit) > limit


def describe(limit: int | None = None) -> str:
    return f"the limit of {limit or MAX_VALUES:,} keys and values"
