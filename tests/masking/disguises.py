"""The ways in which a program prints text, and an independent search for what they leave."""

import base64
import html
import json
import re
import textwrap
from urllib.parse import quote, quote_plus, unquote_plus


def b64(text):
    return base64.b64encode(text.encode()).decode()


def xxd(text):
    data = text.encode()
    rows = []
    for at in range(0, len(data), 16):
        row = data[at : at + 16]
        seen = "".join(chr(byte) if 32 <= byte < 127 else "." for byte in row)
        rows.append(f"{at:08x}: {row.hex(' ', -2):<39}  {seen}\n")
    return "".join(rows)


DISGUISES = {
    "raw": lambda text: text,
    "reindented": lambda text: textwrap.indent(text.replace(" ", "\t "), "        "),
    "requoted": lambda text: text.translate(str.maketrans("\"'", "'\"")),
    "wrapped": lambda text: "\r\n".join(textwrap.wrap(text, 7)),
    "json": json.dumps,
    "json twice": lambda text: json.dumps(json.dumps(text)),
    "json, all escaped": lambda text: "".join(f"\\u{ord(letter):04x}" for letter in text),
    "bytes repr": lambda text: repr(text.encode()),
    "html": html.escape,
    "url": lambda text: quote(text, safe=""),
    "url twice": lambda text: quote(quote(text)),
    "url, all escaped": lambda text: "".join(f"%{byte:02x}" for byte in text.encode()),
    "form": quote_plus,
    "base64": b64,
    "base64, shifted by 1": lambda text: b64("<" + text),
    "base64, shifted by 2": lambda text: b64("<<" + text),
    "base64, wrapped": lambda text: base64.encodebytes(text.encode()).decode(),
    "base64 for URLs": lambda text: base64.urlsafe_b64encode(text.encode()).decode().rstrip("="),
    "base64 in json": lambda text: json.dumps(base64.encodebytes(text.encode()).decode()),
    "base64 in a URL": lambda text: quote(b64(text), safe=""),
    "json in base64": lambda text: b64(json.dumps(text)),
    "hex": lambda text: text.encode().hex(),
    "HEX": lambda text: text.encode().hex().upper(),
    "hex, spaced": lambda text: text.encode().hex(" "),
    "hex for C": lambda text: ", ".join(f"0x{byte:02x}" for byte in text.encode()),
    "xxd": xxd,
    "coloured": lambda text: f"{text[:9]}\x1b[01;31m\x1b[K{text[9:14]}\x1b[m\x1b[K{text[14:]}",
}


def shows(marker, text, piece=10):
    """Whether `piece` bytes in a row of `marker` can be had from `text`, in any disguise above."""
    pieces = [marker[at : at + piece].encode() for at in range(len(marker) - piece + 1)]
    plain = re.sub(r"\\+u([0-9a-f]{4})", lambda match: chr(int(match[1], 16)), text)
    plain = re.sub(r"\\+[nrt]|(\x1b|\\x1b)\[[0-9;]*[mK]|0x|(?m:^[0-9a-f]{8}:)", "", plain)
    bare = re.sub(r"\s|,", "", unquote_plus(unquote_plus(plain.replace("+", "%252B"))))
    views = [bare.encode(errors="replace")]
    for run in re.findall(r"[\w+/-]{12,}", bare, re.ASCII):
        run = run.replace("-", "+").replace("_", "/")
        views += [
            base64.b64decode((run[skip:] + "AAA")[: (len(run) - skip + 3) // 4 * 4])
            for skip in range(4)
        ]
    for run in re.findall(r"[0-9a-fA-F]{12,}", bare):
        views += [bytes.fromhex(run[skip:][: (len(run) - skip) // 2 * 2]) for skip in range(2)]
    everything = b"\0".join(views)
    return any(part in everything for part in pieces)
