"""Reading a provider's response in bounded memory."""

from collections.abc import AsyncIterable, AsyncIterator

from harness.agents.wire.faults import Fault, Kind

MAX_REPLY_BYTES = 128 << 20
MAX_REPLY_PARTS = 4_000_000
"""Lines, objects and arrays. Each takes far more memory, or time, than its text does."""
EVENT_STREAM = "text/event-stream"


async def _bounded(chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    room, parts = MAX_REPLY_BYTES, 0
    async for chunk in chunks:
        room -= len(chunk)
        if room < 0:
            raise Fault(Kind.GARBLED, f"the reply is over {MAX_REPLY_BYTES >> 20} MiB")
        parts += sum(map(chunk.count, b"\n[{"))
        if parts > MAX_REPLY_PARTS:
            raise Fault(Kind.GARBLED, f"the reply is over {MAX_REPLY_PARTS:,} lines and brackets")
        yield chunk


async def read_body(chunks: AsyncIterable[bytes]) -> bytes:
    return b"".join([chunk async for chunk in _bounded(chunks)])


async def read_events(chunks: AsyncIterable[bytes]) -> AsyncIterator[tuple[bytes, bytes]]:
    """Each server-sent event, as it was sent and as its data alone."""
    partial: list[bytes] = []
    lines: list[bytes] = []
    async for chunk in _bounded(chunks):
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            lines.append(b"".join([*partial, end, b"\n"]))
            partial.clear()
            if not lines[-1].strip():
                yield _event(lines)
                lines = []
        partial.append(rest)
    if lines or any(partial):
        yield _event([*lines, b"".join(partial)])


def _event(lines: list[bytes]) -> tuple[bytes, bytes]:
    data = (line[5:].strip() for line in lines if line.startswith(b"data:"))
    return b"".join(lines), b"\n".join(data)
