"""Wrong values for literals, written like the right ones and as long as them where that is safe."""

import re
import string
from random import Random

# The first two alternatives pass over escapes and interpolations, which must stay whole.
_CHARACTER = re.compile(
    r"\\(?:[Nu]\{[^}]*\}|x[0-9a-fA-F]{1,2}|u\w{4}|U\w{8}|[0-7]{1,3}|.)|\$\{[^}]*\}|([A-Za-z0-9])",
    re.DOTALL,
)
_DECIMAL = re.compile(r"(0|[1-9][0-9]*)(\.[0-9]*)?([A-DF-Za-df-z]\w*)?")
_CLASSES = (string.ascii_lowercase, string.ascii_uppercase, string.digits)
_REDRAWN = 4
# The first values that the integer types of compiled languages cannot hold.
_BOUNDS = tuple(1 << bits for bits in (7, 8, 15, 16, 31, 32, 63, 64))


def large_number(rng: Random) -> str:
    return str(rng.randrange(10_000, 1_000_000))


def word(rng: Random, length: int = 6) -> str:
    return "".join(rng.choices(string.ascii_lowercase, k=length))


def wrong_text(body: str, rng: Random) -> str:
    """Another text for what stands between a string's quotes."""
    places = [found.start() for found in _CHARACTER.finditer(body) if found[1]][:_REDRAWN]
    # Nothing that is drawn was there before, so the result differs in any order or case.
    old = {body[place].lower() for place in places}
    characters = list(body)
    for place in places:
        kind = next(kind for kind in _CLASSES if body[place] in kind)
        characters[place] = rng.choice([c for c in kind if c.lower() not in old and c != "0"])
    return word(rng, _REDRAWN - len(places)) + "".join(characters)


def wrong_number(literal: str, rng: Random) -> str:
    """Another number, far from this one, for a language whose integers have no bounds."""
    found = _DECIMAL.fullmatch(literal)
    if not found or found[3] or len(found[1]) > 100:
        return large_number(rng)
    digits = max(len(found[1]), 4)
    return _far_from(int(found[1]), 10 ** (digits - 1), 10**digits, rng) + (found[2] or "")


def wrong_bounded_number(literal: str, rng: Random) -> str | None:
    """Another number that fits every type that this one fits, or None for an unusual form."""
    if hexadecimal := re.fullmatch(r"0[xX]([0-9a-fA-F]{1,16})", literal):
        literal = str(int(hexadecimal[1], 16))
    found = _DECIMAL.fullmatch(literal.replace("_", "").replace("'", ""))
    if not found or len(found[1]) > 20:
        return None
    value = int(found[1])
    high = min([10 ** max(len(found[1]), 3), *(bound for bound in _BOUNDS if bound > value)])
    return _far_from(value, high // 4, high, rng) + (found[2] or "") + (found[3] or "")


def _far_from(value: int, low: int, high: int, rng: Random) -> str:
    """The gap is wider than any tolerance that a test is likely to allow."""
    while abs((drawn := rng.randrange(low, high)) - value) * 10 <= value:
        pass
    return str(drawn)
