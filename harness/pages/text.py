"""Short pieces of text, and making any text safe to print."""

import json
import re

# These are the controls but tab and newline, and the marks that reorder text or break a line.
_UNSEEN = [
    *range(9),
    *range(11, 32),
    *range(0x7F, 0xA0),
    *range(0x2028, 0x202F),
    *range(0x2066, 0x206A),
    0x061C,
    0x200E,
    0x200F,
]
_SHOWN = {code: f"\\x{code:02x}" if code < 256 else f"\\u{code:04x}" for code in _UNSEEN}
_CI_COMMAND = re.compile(r"(?m)(?<=#)(?=#\w{0,16}\[)|^[^\S\n]*+:(?=:)")


def visible(text: str) -> str:
    """Spell out each character that would act on a screen."""
    if text.replace("\n", "").isprintable():
        return text
    text = text.replace("\r\n", "\n").translate(_SHOWN)
    return text.encode(errors="backslashreplace").decode()


def inert(text: str) -> str:
    """Make text visible, and break up whatever a CI runner would take for a command."""
    text = visible(text)
    return _CI_COMMAND.sub(r"\g<0>\\", text) if "#" in text or "::" in text else text


def inert_json(value: object, indent: int | None = 2) -> str:
    """JSON that is safe in a terminal or a CI log, and still decodes to exactly `value`."""
    return json.dumps(value, indent=indent).replace("##", "#\\u0023").replace("\x7f", "\\u007f")


def one_line(text: object, width: int = 200) -> str:
    line = " ".join(str(text)[: 4 * width].split())
    return line if len(line) <= width else line[: width - 1] + "…"


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds // 60:.0f} min {seconds % 60:.0f} s"


def shortened(text: str, room: int) -> str:
    """The start and the end of a text that is longer than `room`."""
    if len(text) <= room:
        return text
    return f"{text[: room // 2]}\n[... {len(text) - room:,} characters ...]\n{text[-room // 2 :]}"


def size(number: float) -> str:
    for unit in ("bytes", "kB", "MB"):
        if number < 1000:
            return f"{number:.0f} {unit}"
        number /= 1000
    return f"{number:,.1f} GB"


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 or not amount else f"${amount:.4f}"
