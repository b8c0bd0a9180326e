"""Letting a sandbox draw on the user's terminal, and do nothing else with it.

A terminal answers some escape sequences by typing, and others set its clipboard, title or keys.
So only text and the sequences that draw are passed on.
"""

import codecs
import re

CURSOR_QUERY = "\x1b[6n"
RESET = "\x0f\x1b(B\x1b[0m\x1b[4l\x1b[?1l\x1b[?7h\x1b[?25h\x1b[?2004l\x1b>\x1b7\x1b[r\x1b8"
"""Undoes every mode that is let through, but the alternate screen."""
LEAVE_ALTERNATE_SCREEN = "\x1b[?1049l"

_MAX_SEQUENCE = 4096
# These are the forms of ECMA-48: a control sequence, a control string, and any other escape.
_CONTROL = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]"
    r"|\x1b[\]PX^_][^\x07\x1b]*(?:\x07|\x1b\\|(?=\x1b[^\\]))"
    r"|\x1b(?:[ -/]+[0-~]|[0-OQ-WYZ\\`-~])"
    r"|(?P<unfinished>\x1b(?:\[[0-?]*[ -/]*|[\]PX^_][^\x07\x1b]*\x1b?|[ -/]*)\Z)"
    r"|[\x00-\x06\x10-\x1f\x7f-\x9f]"
)
# These move the cursor, erase, scroll, and set colours, the line-drawing set and key modes.
_DRAWS = re.compile(r"\x1b\[[0-9;:]*[@A-HJ-MPSTXZ`bdfmrsu]|\x1b\[4[hl]|\x1b[78=>DEM]|\x1b[()][0B]")
_SETS_MODES = re.compile(r"\x1b\[\?([0-9;]+)([hl])")
_ALTERNATE_SCREEN = {"47", "1047", "1049"}
_MODES = {"1", "7", "25", "2004", *_ALTERNATE_SCREEN}


class EscapeFilter:
    """Takes a sandbox's output in pieces, and gives what the user's terminal may be sent."""

    def __init__(self) -> None:
        self.awaits_cursor = False
        """Whether the terminal has yet to say where its cursor is. It is asked once at a time."""
        self.on_alternate_screen = False
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._held = ""

    def feed(self, data: bytes) -> bytes:
        text, self._held = self._held + self._decoder.decode(data), ""
        return _CONTROL.sub(self._allowed, text).encode()

    def _allowed(self, found: re.Match[str]) -> str:
        sequence = found[0]
        if found["unfinished"]:
            self._held = sequence if len(sequence) < _MAX_SEQUENCE else ""
        elif _DRAWS.fullmatch(sequence):
            return sequence
        elif sequence == CURSOR_QUERY and not self.awaits_cursor:
            self.awaits_cursor = True
            return sequence
        elif setting := _SETS_MODES.fullmatch(sequence):
            modes = [mode for mode in setting[1].split(";") if mode in _MODES]
            if _ALTERNATE_SCREEN.intersection(modes):
                self.on_alternate_screen = setting[2] == "h"
            return "".join(f"\x1b[?{mode}{setting[2]}" for mode in modes)
        return ""
