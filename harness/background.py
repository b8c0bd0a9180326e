"""An event loop in a thread of its own.

Signal handlers raise in the main thread, and asyncio would swallow what they raise there. So the
main thread only ever waits for the loop.
"""

import asyncio
import socket
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Self, TypeVar

T = TypeVar("T")
_GRACE_S = 5


class Background:
    """Whatever still runs on the loop is cancelled when the `with` block ends."""

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        # The default handler prints a traceback for each connection that a worker breaks.
        self._loop.set_exception_handler(lambda loop, context: None)
        self._thread = threading.Thread(target=self._loop.run_forever, name="io", daemon=True)
        self._thread.start()
        self._started: list[object] = []
        return self

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        self._started.append(asyncio.run_coroutine_threadsafe(work, self._loop))

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def __exit__(self, *exception: object) -> None:
        try:
            self.wait(self._cancel_all())
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    async def _cancel_all(self) -> None:
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks, timeout=_GRACE_S)
        await self._loop.shutdown_asyncgens()


async def accept_forever(
    listener: socket.socket, protocol: Callable[[], asyncio.Protocol], limit: int
) -> None:
    """Serve at most `limit` connections at once, and drop them all when cancelled.

    Further clients wait in the kernel's backlog, where they cost the harness no descriptor.
    """
    loop = asyncio.get_running_loop()
    listener.setblocking(False)
    held: dict[socket.socket, asyncio.Transport] = {}
    try:
        while True:
            held = {peer: transport for peer, transport in held.items() if peer.fileno() >= 0}
            if len(held) >= limit:
                await asyncio.sleep(0.02)
                continue
            try:
                peer, _ = await loop.sock_accept(listener)
                held[peer], _ = await loop.connect_accepted_socket(protocol, peer)
            except OSError:
                await asyncio.sleep(0.02)
    finally:
        for peer, transport in held.items():
            if peer.fileno() >= 0:
                transport.abort()
