"""CONNECT and plain HTTP proxying, to the hosts that a task allows and to nothing else."""

import asyncio
import contextlib
import re
import socket
from asyncio import StreamReader, StreamWriter
from collections.abc import Iterator, Sequence
from functools import partial
from http import HTTPStatus
from typing import TYPE_CHECKING

from harness.background import Background, accept_forever
from harness.sandbox.network.namespace import NetworkNamespace
from harness.sandbox.network.rules import AllowList, Target, is_loopback, parse_target, rules_for
from harness.sandbox.sandbox import SetupFailed

if TYPE_CHECKING:
    from harness.sandbox.network.connection import Events

MAX_CONNECTIONS = 128
MAX_HEAD_BYTES = 64 << 10
MAX_EVENTS = 10_000
HEAD_S = 30
CONNECT_S = 10

_REQUEST = re.compile(r"([A-Z-]{1,20}) ([!-~]+) (HTTP/1\.[01])")
_URL = re.compile(r"http://([^/?#]*)([^#]*)(?:#.*)?", re.IGNORECASE)
_HEADER = re.compile(r"[!-9;-~]+:[^\r\n\0]*")
_PER_HOP = ("connection:", "keep-alive:", "proxy-", "upgrade:", "host:")
_CONNECTION_ERRORS = (OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError)


@contextlib.contextmanager
def serve_proxy(
    listener: socket.socket,
    allowed: Sequence[str],
    journal: "Events",
    network: NetworkNamespace | None = None,
) -> Iterator[None]:
    """Serve on `listener`, which the caller closes. Connections leave from this process.

    A request for a loopback port that is not listed goes back into the sandbox's `network`.
    """
    proxy = _Proxy(rules_for(allowed), journal, network)
    with Background() as background:
        background.start(accept_forever(listener, proxy.protocol, MAX_CONNECTIONS))
        yield
    if proxy.unrecorded:
        message = f"{proxy.unrecorded} further network attempts were left out of the journal"
        journal.event("warning", message=message)


async def resolve(target: Target) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(*target, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


class _Refused(Exception):
    """A request that the proxy answers itself, with an error."""

    def __init__(self, status: HTTPStatus, reason: str) -> None:
        self.status, self.reason = status, reason


class _Proxy:
    """Judges each request of one sandbox, relays those that are allowed, and journals both."""

    def __init__(
        self, allowed: AllowList, journal: "Events", network: NetworkNamespace | None
    ) -> None:
        self._allowed, self._journal, self._network = allowed, journal, network
        self._events_left = MAX_EVENTS
        self._reached: set[Target] = set()
        # A client that hangs up frees its socket at once, while its lookup may still be going.
        self._slots = asyncio.Semaphore(MAX_CONNECTIONS)
        self.unrecorded = 0

    def protocol(self) -> asyncio.Protocol:
        return asyncio.StreamReaderProtocol(StreamReader(MAX_HEAD_BYTES), self._serve)

    async def _serve(self, reader: StreamReader, writer: StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(*_CONNECTION_ERRORS):
            target = Target("", 0)
            try:
                target, forwarded = await _read_request(reader)
                if self._slots.locked():
                    raise _Refused(HTTPStatus.SERVICE_UNAVAILABLE, "too many connections")
                async with self._slots:
                    await self._relay(target, forwarded, reader, writer)
            except _Refused as refused:
                self._record(target, refused.status == HTTPStatus.BAD_GATEWAY, refused.reason)
                writer.write(_error_response(refused, target))

    async def _relay(
        self, target: Target, forwarded: bytes | None, reader: StreamReader, writer: StreamWriter
    ) -> None:
        own = await self._connect_inside(target)
        server_reader, server_writer = own or await self._connect(target)
        sending = asyncio.create_task(_send(reader, server_writer))
        try:
            if not own:
                self._record(target, True, self._allowed.reason)
            if forwarded is None:
                writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            else:
                server_writer.write(forwarded)
                await _relay_head(server_reader, writer)
            await _copy(server_reader, writer)
        finally:
            sending.cancel()
            server_writer.transport.abort()

    async def _connect_inside(self, target: Target) -> tuple[StreamReader, StreamWriter] | None:
        """A connection to a server of the sandbox's own, if `target` is one."""
        if not (self._network and is_loopback(target.host)) or target in self._allowed.targets:
            return None
        is_name = target.host.endswith("localhost")
        for address in ("127.0.0.1", "::1") if is_name else (target.host,):
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            with contextlib.suppress(OSError, SetupFailed), contextlib.ExitStack() as stack:
                # A socket belongs to the namespace in which it was made.
                inside = stack.enter_context(
                    self._network.call_inside(partial(socket.socket, family))
                )
                inside.setblocking(False)
                async with asyncio.timeout(CONNECT_S):
                    await asyncio.get_running_loop().sock_connect(inside, (address, target.port))
                stack.pop_all()
                return await asyncio.open_connection(sock=inside)
        return None

    async def _connect(self, target: Target) -> tuple[StreamReader, StreamWriter]:
        # This comes before the lookup, since a name that is sent to a resolver is itself a message.
        if not self._allowed.may_look_up(target):
            raise _Refused(HTTPStatus.FORBIDDEN, "not in the task's network list")
        try:
            addresses = await asyncio.wait_for(resolve(target), CONNECT_S)
        except (OSError, UnicodeError):
            raise _Refused(HTTPStatus.BAD_GATEWAY, "the name does not resolve") from None
        usable = self._allowed.usable(addresses, target.port)
        if not usable:
            raise _Refused(
                HTTPStatus.FORBIDDEN,
                f"resolves to {', '.join(addresses[:4])}, which is not public and not listed",
            )
        for address in usable:
            # By address, so that no second lookup can give another answer.
            with contextlib.suppress(OSError):
                async with asyncio.timeout(CONNECT_S):
                    return await asyncio.open_connection(address, target.port)
        raise _Refused(HTTPStatus.BAD_GATEWAY, "the host does not answer")

    def _record(self, target: Target, allowed: bool, reason: str) -> None:
        # A full journal still names each new host that is reached, up to as many again.
        first = allowed and target not in self._reached and len(self._reached) < MAX_EVENTS
        if first:
            self._reached.add(target)
        if self._events_left <= 0 and not first:
            self.unrecorded += 1
            return
        self._events_left -= 1
        self._journal.event("network", **target._asdict(), allowed=allowed, reason=reason)


async def _read_request(reader: StreamReader) -> tuple[Target, bytes | None]:
    """Read a request. Returns its target, and the head to send there, or None for a CONNECT."""
    try:
        async with asyncio.timeout(HEAD_S):
            first, *headers = await _read_head(reader)
    except asyncio.LimitOverrunError:
        raise _Refused(HTTPStatus.BAD_REQUEST, "the request's head is over 64 KiB") from None
    request = _REQUEST.fullmatch(first)
    try:
        if not request or not all(map(_HEADER.fullmatch, headers)):
            raise ValueError
        if request[1] == "CONNECT":
            return parse_target(request[2]), None
        if not (url := _URL.fullmatch(request[2])):
            raise ValueError
        target = parse_target(url[1], 80)
    except ValueError:
        reason = "not CONNECT host:port, nor a request for an http:// URL"
        raise _Refused(HTTPStatus.BAD_REQUEST, reason) from None
    line = f"{request[1]} /{url[2].removeprefix('/')} {request[3]}\r\nHost: {url[1]}"
    return target, _closing_head(line, headers)


async def _read_head(reader: StreamReader) -> list[str]:
    return (await reader.readuntil(b"\r\n\r\n"))[:-4].decode("latin-1").split("\r\n")


def _closing_head(first: str, headers: list[str]) -> bytes:
    """A head that closes its connection, so that the client's next request is judged afresh."""
    kept = [header for header in headers if not header.lower().startswith(_PER_HOP)]
    return "\r\n".join([first, *kept, "Connection: close", "", ""]).encode("latin-1")


async def _relay_head(reader: StreamReader, writer: StreamWriter) -> None:
    first, *headers = await _read_head(reader)
    while first[9:10] == "1":  # An interim answer, such as 100 Continue.
        writer.write("\r\n".join([first, *headers, "", ""]).encode("latin-1"))
        await writer.drain()
        first, *headers = await _read_head(reader)
    writer.write(_closing_head(first, headers))


async def _copy(reader: StreamReader, writer: StreamWriter) -> None:
    while data := await reader.read(1 << 18):
        writer.write(data)
        await writer.drain()


async def _send(reader: StreamReader, server_writer: StreamWriter) -> None:
    try:
        await _copy(reader, server_writer)
        server_writer.write_eof()
    except OSError:
        server_writer.transport.abort()


def _error_response(refused: _Refused, target: Target) -> bytes:
    body = f"harness proxy: {f'{target}: ' if target.port else ''}{refused.reason}\n"
    first = f"HTTP/1.1 {refused.status.value} {refused.status.phrase}"
    headers = ["Content-Type: text/plain", f"Content-Length: {len(body)}"]
    return _closing_head(first, headers) + body.encode()
