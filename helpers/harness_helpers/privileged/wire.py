"""Messages across a boundary: a length, then a JSON object, with descriptors alongside."""

import json
import os
import socket
import time
from collections.abc import Mapping, Sequence
from typing import Any

Message = dict[str, Any]
MAX_REPLY = 4 << 20
MAX_REQUEST = 1 << 30
_MAX_FDS = 8


class Garbled(ConnectionError):
    """The peer sent something that is not a message."""


def send(
    link: socket.socket,
    message: Mapping[str, object],
    fds: Sequence[int] = (),
    deadline: float | None = None,
) -> None:
    body = json.dumps(message).encode()
    frame = len(body).to_bytes(4, "big") + body
    _limit_wait(link, deadline)
    sent = socket.send_fds(link, [frame[:4]], fds) if fds else 0
    link.sendall(frame[sent:], socket.MSG_NOSIGNAL)


def receive(link: socket.socket, deadline: float | None = None, limit: int = MAX_REPLY) -> Message:
    """Read a message from a peer that is not trusted. Descriptors that it sends are dropped."""
    return _body(link, _exactly(link, 4, deadline), deadline, limit)


def receive_with_fds(
    link: socket.socket, deadline: float | None = None
) -> tuple[Message, list[int]]:
    """Read a message and its descriptors from a peer that is trusted."""
    _limit_wait(link, deadline)
    head, fds, _, _ = socket.recv_fds(link, 4, _MAX_FDS)
    for fd in fds:
        os.set_inheritable(fd, False)
    head += _exactly(link, 4 - len(head), deadline)
    return _body(link, head, deadline, MAX_REQUEST), fds


def _body(link: socket.socket, head: bytes, deadline: float | None, limit: int) -> Message:
    size = int.from_bytes(head, "big")
    if size > limit:
        raise Garbled(f"a message of {size} bytes is over the limit")
    try:
        message = json.loads(_exactly(link, size, deadline))
    except (ValueError, RecursionError):
        message = None
    if not isinstance(message, dict):
        raise Garbled("a message is not a JSON object")
    return message


def _exactly(link: socket.socket, size: int, deadline: float | None) -> bytes:
    pieces = []
    while size:
        _limit_wait(link, deadline)
        piece = link.recv(min(size, 1 << 20))
        if not piece:
            raise ConnectionResetError("the other end closed")
        pieces.append(piece)
        size -= len(piece)
    return b"".join(pieces)


def _limit_wait(link: socket.socket, deadline: float | None) -> None:
    if deadline is not None:
        link.settimeout(max(deadline - time.monotonic(), 0.001))
    elif link.gettimeout() is not None:
        link.settimeout(None)
