import random
import re

import pytest

from harness.worker.escapes import EscapeFilter

DRAWING = "é\x1b[1;38:5:9mred\x1b[0m\r\n\x1b[2J\x1b[3;4H\x1b[?25l\x1b(0q\x1b(B\x1b7\x08\t\x07"
# A terminal answers these, or changes its title, clipboard or keys.
NOT_DRAWING = [
    "\x05",
    "\x1bZ",
    "\x1b[c",
    "\x1b[>c",
    "\x1b[5n",
    "\x1b[21t",
    "\x1b[?1004h",
    "\x1b[>1u",
    "\x1b[?2004$p",
    "\x1b]2;title\x07",
    "\x1b]52;c;?\x1b\\",
    "\x1bP$qm\x1b\\",
    "\x1b_Ga=q\x1b\\",
    "\x9b",
]


def filtered(text, chance):
    output, data, shown = EscapeFilter(), text.encode(), b""
    while data:
        cut = chance.randint(1, 9)
        shown, data = shown + output.feed(data[:cut]), data[cut:]
    return shown.decode()


@pytest.mark.parametrize("sequence", NOT_DRAWING)
def test_only_what_draws_gets_through_however_it_is_split(sequence):
    for seed in range(20):
        assert filtered(DRAWING + sequence + DRAWING, random.Random(seed)) == 2 * DRAWING


def test_what_is_left_of_any_text_never_joins_into_another_sequence():
    chance = random.Random(1)
    for _ in range(500):
        text = "".join(chance.choices([*"\x1b\x1b\x1b[[]P\\?;21tcnm\x07\x00", *NOT_DRAWING], k=40))
        assert "\x1b" not in re.sub(r"\x1b\[[\d;]*[mP]|\x1b\[\?1h", "", filtered(text, chance))


def test_the_cursor_is_asked_for_once_at_a_time():
    output = EscapeFilter()
    assert (output.feed(b"\x1b[6n" * 3), output.awaits_cursor) == (b"\x1b[6n", True)
