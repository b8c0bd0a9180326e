"""Changes to an input that keep its JSON well formed, which changes of single bytes seldom do."""

import ast
import inspect
import json
import re

STRETCHED_BYTES = 200_000
_DEEP = "<deep>"
_ODD_VALUES = [
    *(None, True, False, 0, 1, -1, 2, 255, 2**31, 2**53 - 1, 2**63, -(2**63), -(10**308), 10**400),
    *(0.5, 1 - 2**-53, -0.0, 1e308, -1e308, 5e-324, float("inf"), float("nan")),
    *("", " ", "0", "\n", "\0", "\ud800", "\udc80", "é²", "../..", "x" * 1100, _DEEP),
    *([], {}, [[]], [{}], [None], [""], [0, 0], {"": {}}),
]
_START = re.compile(rb"[\[{]")


def words_of(modules):
    """The short strings in the modules' source: the names and marks that a parser looks for."""
    nodes = (node for module in modules for node in ast.walk(ast.parse(inspect.getsource(module))))
    values = (node.value for node in nodes if isinstance(node, ast.Constant))
    texts = (value.decode("latin-1") if isinstance(value, bytes) else value for value in values)
    return sorted({text for text in texts if isinstance(text, str) and 0 < len(text) <= 32})


def dictionary_line(word):
    return '"' + "".join(f"\\x{byte:02x}" for byte in word.encode(errors="replace")) + '"\n'


def mutated(data, words, rng):
    """`data` with one line moved or one JSON value changed, or None to leave it to libFuzzer."""
    lines = data.split(b"\n")
    at, choice = rng.randrange(len(lines)), rng.random()
    if choice < 0.3:
        return None
    if choice < 0.4:
        line = lines[at] if rng.random() < 0.5 else lines.pop(at)
        if rng.random() < 0.7:
            lines.insert(rng.randint(0, len(lines)), line)
        return b"\n".join(lines)
    for index in (*range(at, len(lines)), *range(at)):
        if start := _START.search(lines[index]):
            try:
                text = _mutated_json(lines[index][start.start() :], words, rng)
            except (ValueError, RecursionError):
                return None
            lines[index] = lines[index][: start.start()] + text
            return b"\n".join(lines)
    return None


def _mutated_json(text, words, rng):
    root = [json.loads(text)]
    slots = list(_slots(root))
    parent, key = rng.choice(slots)
    other_parent, other_key = rng.choice(slots)
    value = rng.choice([rng.choice(_ODD_VALUES), rng.choice(words), other_parent[other_key]])
    value, choice = json.loads(json.dumps(value)), rng.random()
    if choice < 0.6 or parent is root:
        parent[key] = value
    elif choice < 0.7:
        parent[key] = rng.choice([[parent[key]], {rng.choice(words): parent[key]}])
    elif choice < 0.8:
        del parent[key]
    elif isinstance(parent, list):
        parent.insert(key + rng.randrange(2), value)
    else:
        parent[rng.choice(words)] = value
    depth = rng.choice([90, 101, 400, 900, 1100])
    return json.dumps(root[0]).replace(f'"{_DEEP}"', "[" * depth + "]" * depth).encode()


def _slots(parent):
    for key in list(parent) if isinstance(parent, dict) else range(len(parent)):
        yield parent, key
        if isinstance(parent[key], dict | list):
            yield from _slots(parent[key])


def stretched(data, rng):
    """`data` with a few bytes, or a few lines, repeated until it is large."""
    pieces = data.splitlines(keepends=True) if rng.random() < 0.4 else re.findall(rb"(?s).", data)
    if not pieces:
        return data
    start = rng.randrange(len(pieces))
    stop = start + rng.choice([1, 1, 2, 3, 5, 8, 13])
    piece = b"".join(pieces[start:stop])
    # A line may cost a whole call of the product's, so their number is bounded as well.
    count = min(STRETCHED_BYTES // len(piece), 3000 if b"\n" in piece else STRETCHED_BYTES)
    return b"".join([*pieces[:start], piece * count, *pieces[stop:]])
