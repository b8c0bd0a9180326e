"""Which text is worth masking. Each pattern is in the form that `encodings.normalized` gives."""

import os
import re
from collections.abc import Iterator, Mapping

from harness.masking.encodings import normalized, unescaped
from harness.task import Task

LONGEST = 64
SHORTEST_TEXT = 12
SHORTEST_CODE = 8
SHORTEST_SECRET = 6
SECRET_WINDOW = 16
MAX_CHECK_BYTES = 32 << 20
HEAD_BYTES = 16 << 10
_PIECE_BYTES = 1 << 20

_SECRET_NAME = re.compile(
    r"(KEYS?|TOKEN|SECRETS?|PASSW(OR)?D|PASSPHRASE|CREDENTIALS?|_(PASS|PWD|PAT|TOKENS))(_|\d|$)"
)
_LITERAL = re.compile(rb""""(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?""")
_TEST_NAME = re.compile(rb"\b[Tt]est\w{8,}")
_LONG_WORD = re.compile(rb"[\w-]{12,}")
_WORD = re.compile(rb"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+|[\x80-\xff]")
_IMPORT = re.compile(rb"(from [\w.]+ )?import [\w., ()*]+;?$|#include|#!/|(use|package) \S+$")
_IMPORT_LIST = re.compile(rb"(?m)^[ \t]*+(from [\w.]++ import \([\w\s,]*+\)|import \{[\w\s,]*+\})")
# These are lines that any class has: a special method's head, `self.size = size`, and `size=size`.
_IDIOM = re.compile(
    rb"(async )?def __[a-z_]+__\([A-Za-z_ ,*:.|\[\]=]*\)[A-Za-z_ ,.|\[\]>-]*:"
    rb"|(self\._?)?(\w+) ?= ?\3"
)
# These lines hold no value and no assertion, and only name something.
_SCAFFOLD = re.compile(
    rb"class \w+(\([\w.]*\))?:|def (?!test)\w+\([\w, ]*\):|([\w.]+ = |return )[\w.]+\(\)"
    rb"|with [\w.]+[rR]aises\([\w.]+\)( as \w+)?:"
)
# This matches code with no digit, quote, comment or assertion in it.
_BARE_CODE = re.compile(rb"(?!.*(assert|test))(?=.*[^a-z ])(#\[)?[A-Za-z_ .,:;=*@|<>(){}\[\]-]+")
_DIGITS = b"0123456789"
_COMMON_WORDS = b"""
    10 abs actual all almost and any append approx arg args argv as assert assertion async attr
    attribute await base bash basic bin bool break bytes call called candidate capsys capture
    cargo case cases catch cd char check class classmethod close cls code coding collect command
    const content context contextlib contextmanager continue count cover data dataclass decode
    def default del describe dev dict dir dirname disable disabled do done down dumps echo elif
    else empty enabled encode encoding end enumerate env environ eq equal equals err error
    errors esac eu euo except exception executable exists exit expect expected export fail
    failed false fi file filter finally finished fixture float fmt fn for format found from func
    function gc get go got greater id if ignore import in index init input insert instance int
    invalid is isinstance it item items join json key keys kwargs lambda len less let line lines
    list load loads main make map mark match max message min mock mod module monkeypatch msg mut
    name new nil no node none noqa not npm null object of ok once open or os out output param
    parametrize params parent parts pass passed password patch path pipe pipefail placeholder
    pragma print private property pub public py pylint pytest python raise raises range read
    regex require required resolve result results return returncode run runtime secret self set
    setup sh should simple single size skip solution sort sorted split start static staticmethod
    status stderr stdin stdout str stream strict string strip subprocess sum super sys tear
    teardown test testing tests text the then this throw timeout tmp to token true try tuple
    type unittest up use usr utf valid value values var void warnings while with write xfail
    yield zero zip
"""
# These make up the languages' own names: built-in exceptions, decorators, types and preambles.
_LANGUAGE_WORDS = b"""
    abc abstractmethod action add argc argparse argument asyncio cache cached callable cancelled
    checking clear clone closed debug decorator deprecation derive exc exports field flush
    frozen functools getattr hasattr hash implemented interrupt iter iterable iteration iterator
    keyboard lock logger logging lookup loop lru namespace obj optional overflow
    overload parse parser partial perf platform rb repr reset running sleep slots stacklevel std
    stop store suppress system thread threading time traceback typing unicode using val
    version warn warning wb wrapped wrapper wraps
"""
_COMMON = frozenset(_COMMON_WORDS.split())
_VOCABULARY = _COMMON.union(_LANGUAGE_WORDS.split())
_STOCK_PHRASES = b"""
    abcdefghijklmnopqrstuvwxyz01234567890 0123456789abcdef http://127.0.0.1: http://localhost:
    https://example.com/ application/json content-type: content-length: hello,world! helloworld
"""


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name.upper()))


def is_common_word(word: bytes) -> bool:
    return word in _COMMON


def environment_secrets(environment: Mapping[str, str]) -> list[str]:
    return [
        value
        for name, value in environment.items()
        if is_secret_name(name)
        and not name.startswith("GIT_CONFIG_KEY_")
        and not (name.upper().endswith("_TOKENS") and value.isdigit())
    ]


def secret_patterns(secret: str) -> Iterator[bytes]:
    raw = secret.encode("utf-8", "surrogateescape")
    compact = normalized(raw)
    if len(compact) < SHORTEST_SECRET or compact.lower() in _COMMON:
        return
    # A key file's path shares most of its text with innocent paths, so only the whole counts.
    if len(compact) <= SECRET_WINDOW or (raw.startswith(b"/") and os.path.exists(raw)):
        yield compact[-LONGEST:]
        return
    for start in range(len(compact) - SECRET_WINDOW + 1):
        yield compact[start : start + SECRET_WINDOW]


def setting_patterns(value: str) -> list[bytes]:
    """Only the whole of a setting counts, because its parts are mostly ordinary text."""
    return line_patterns(value.encode(errors="replace"), SHORTEST_SECRET)


def command_patterns(task: Task) -> Iterator[tuple[str, set[bytes]]]:
    """Each check's name, with the patterns of its command and of the tests that it names."""
    for check in task.checks:
        found = set(_text_patterns((check.command or "").encode(), SHORTEST_CODE))
        for test in (*(check.expect or ()), *(check.pytest or ())):
            for name in test.split("::")[1:]:
                found.update(_text_patterns(name.encode(), SHORTEST_TEXT))
        yield check.name, found


def file_patterns(task: Task) -> Iterator[tuple[str, str, set[bytes]]]:
    """A check's name, a file's path, and the patterns of the file or, if it is large, of a piece.

    The name is empty for a file that checks share.
    """
    room = MAX_CHECK_BYTES
    prompt_words = frozenset(map(bytes.lower, _WORD.findall(task.prompt.encode(errors="replace"))))
    for path, file in sorted(task.check_files.items(), key=lambda item: len(item[1].data)):
        size = min(len(file.data), max(room, HEAD_BYTES))
        room -= size
        for piece in _pieces(file.data, size):
            yield _owner(task, path), path, set(_text_patterns(piece, SHORTEST_TEXT, prompt_words))


def _pieces(data: bytes, size: int) -> Iterator[bytes]:
    """The first `size` bytes as UTF-8, cut at the ends of lines unless a line is very long."""
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        data = data[:size].decode("utf-16", "replace").encode()
        size = len(data)
    start = 3 if data.startswith(b"\xef\xbb\xbf") else 0
    while start + 2 * _PIECE_BYTES < size:
        end = data.find(b"\n", start + _PIECE_BYTES, start + 2 * _PIECE_BYTES) + 1
        yield data[start : end or start + 2 * _PIECE_BYTES]
        start = end or start + 2 * _PIECE_BYTES - LONGEST
    yield data[start:size]


def obvious_tests(prompt: str) -> bytes:
    """The heads of tests that are named for just one word of the prompt, as anyone names them."""
    heads = "def test_{0}():|def test_{0}(self):|class Test{1}:|class Test{1}(unittest.TestCase):|"
    words = set(re.findall(r"[A-Za-z_]{3,40}", prompt))
    return "".join(heads.format(w.lower(), w[0].upper() + w[1:]) for w in words).encode()


def _owner(task: Task, path: str) -> str:
    for check in task.checks:
        targets = [os.path.normpath(target.partition("::")[0]) for target in check.pytest or ()]
        if (
            any(f"{path}/".startswith(f"{target}/") for target in targets)
            or path == os.path.normpath(check.python or ".")
            or path in (check.command or "")
        ):
            return check.name
    return task.checks[0].name if len(task.checks) == 1 else ""


def _text_patterns(
    data: bytes, shortest: int, prompt_words: frozenset[bytes] = frozenset()
) -> Iterator[bytes]:
    """The patterns of a file or a command. `prompt_words` are in lower case."""
    statements = _IMPORT_LIST.sub(b"", data) if b"import " in data else data
    # Without its comma, an item of a list is recognised in the prompt or the starting tree.
    for line in {line.strip().removesuffix(b",") for line in statements.splitlines()}:
        if not _IMPORT.match(line) and not _is_boilerplate(line, prompt_words):
            yield from line_patterns(line, shortest)
            _, hash_sign, comment = line.partition(b"# ")
            if hash_sign:
                yield from line_patterns(comment, SHORTEST_TEXT)
    for literal in set(_literals(data)):
        least = SHORTEST_CODE if looks_like_a_code(literal) else SHORTEST_TEXT
        yield from line_patterns(literal, least)
        if b"\\" in literal:
            yield from line_patterns(unescaped(literal), least)
    for name in set(_TEST_NAME.findall(data)):
        yield from line_patterns(name, SHORTEST_TEXT)
    for word in set(_LONG_WORD.findall(data)):
        if looks_like_a_code(word):
            yield from line_patterns(word, SHORTEST_TEXT)


def _is_boilerplate(line: bytes, prompt_words: frozenset[bytes]) -> bool:
    """Whether an agent is bound to write such a line by itself."""
    if len(line) > 2 * LONGEST or looks_like_a_code(line):
        return False
    if _IDIOM.fullmatch(line):
        return True
    is_scaffold = _SCAFFOLD.fullmatch(line)
    if not is_scaffold and not _BARE_CODE.fullmatch(line):
        return False
    words = {word.lower() for word in _WORD.findall(line) if len(word) > 1} - _VOCABULARY
    return words <= prompt_words if is_scaffold else not words


def _literals(data: bytes, again: bool = True) -> Iterator[bytes]:
    for quoted in _LITERAL.findall(data):
        if quoted[0] == quoted[-1]:
            yield quoted[1:-1]
        elif again:  # It was only an apostrophe, and a literal may follow.
            yield from _literals(quoted[1:], again=False)


def looks_like_a_code(text: bytes) -> bool:
    return len(text.translate(None, _DIGITS)) <= len(text) - 3


def line_patterns(text: bytes, shortest: int) -> list[bytes]:
    compact = normalized(text)
    if len(compact) <= LONGEST:
        distinctive = len(compact) >= shortest and _is_varied(compact) and not _is_common(text)
        return [compact] if distinctive else []
    # Long text goes in halves of the longest, so that an excerpt of it is caught too.
    size = LONGEST // 2
    starts = (*range(0, len(compact) - size, size), len(compact) - size)
    return list(filter(_is_varied, [compact[start : start + size] for start in starts]))


def _is_varied(text: bytes) -> bool:
    return len(set(text)) > 3


def _is_common(text: bytes) -> bool:
    """Whether it is a stock phrase, or has only common words, single letters and two digits."""
    if normalized(text).lower() in _STOCK_PHRASES:
        return True
    if looks_like_a_code(text) or not text.isascii():
        return False
    words = _WORD.findall(text)
    letters = [word for word in words if word.lower() not in _COMMON]
    return len(letters) <= 4 and all(len(word) == 1 for word in letters)
