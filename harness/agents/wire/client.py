"""The connection to a provider, for the loop and the gateway. Only here is the real key added."""

import contextlib
import io
import json
import re
from collections.abc import AsyncIterator, Mapping
from typing import Self

import aiohttp
import aiohttp_socks

from harness import __version__
from harness.agents import jsontext
from harness.agents.wire import faults
from harness.agents.wire.apis import Api
from harness.agents.wire.endpoint import SHORTEST_SECRET, Endpoint
from harness.agents.wire.faults import Fault, Kind, read_fault
from harness.agents.wire.replies import Reply
from harness.agents.wire.streams import EVENT_STREAM, read_body, read_events
from harness.errors import describe

_CONNECT_S = 20
_CONNECTION_ERRORS = (
    aiohttp.ClientError,
    OSError,
    EOFError,
    aiohttp_socks.ProxyError,
    aiohttp_socks.ProxyConnectionError,
    aiohttp_socks.ProxyTimeoutError,
)


def encode(body: object) -> bytes:
    """A request's JSON, with `?` for each lone surrogate."""
    return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


class Client:
    """Open it, use it and close it on one event loop."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._proxy, connector = endpoint.proxy, None
        if self._proxy and self._proxy.startswith("socks"):
            # The letter asks that the proxy look names up, which the library takes as an option.
            url = re.sub(r"^(socks\d)[ah]", r"\1", self._proxy)
            self._proxy, connector = None, aiohttp_socks.ProxyConnector.from_url(url, rdns=True)
        self._session = aiohttp.ClientSession(
            connector=connector,
            timeout=aiohttp.ClientTimeout(
                total=faults.LONGEST_CALL_S, sock_connect=_CONNECT_S, sock_read=faults.SILENCE_S
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    @classmethod
    async def open(cls, endpoint: Endpoint) -> Self:
        return cls(endpoint)

    @contextlib.asynccontextmanager
    async def request(
        self, path: str, body: bytes | None, headers: Mapping[str, str]
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """POST `body`, or with none GET. Raises `Fault` whenever the connection fails."""
        endpoint = self.endpoint
        sent = {"user-agent": f"privsep-harness/{__version__}", "content-type": "application/json"}
        if endpoint.provider == "anthropic":
            sent |= {"anthropic-version": "2023-06-01", **headers, "x-api-key": endpoint.key}
        else:
            sent |= {**headers, "authorization": f"Bearer {endpoint.key}"}
        try:
            async with self._session.request(
                "GET" if body is None else "POST",
                endpoint.base_url + path,
                data=None if body is None else io.BytesIO(body),
                headers={**sent, **endpoint.headers},
                proxy=self._proxy,
                allow_redirects=False,  # One would carry the key to a host that nobody named.
            ) as response:
                yield response
        except _CONNECTION_ERRORS as error:
            # A proxy's URL can hold a password.
            cause = re.sub(r"//[^/@\s]*@", "//", describe(error) or "it timed out")
            raise Fault(Kind.TRANSIENT, f"the connection failed ({cause})") from None

    async def call(self, api: Api, body: bytes, reply: Reply) -> None:
        """One attempt, read into `reply`. Whatever goes wrong is the reply's `failure`."""
        try:
            async with self.request(api.path, body, {}) as response:
                chunks = response.content.iter_any()
                if response.status != 200:
                    raise read_fault(response.status, await read_body(chunks), response.headers)
                if response.content_type == EVENT_STREAM:
                    async for _, data in read_events(chunks):
                        reply.take(data)
                        if reply.ended:
                            break  # Some servers leave the stream open after its last event.
                else:
                    reply.take(await read_body(chunks), whole=True)
        except Fault as fault:
            if not reply.stop and not reply.fault:
                reply.fault = fault

    async def get_json(self, path: str) -> object:
        """What the server has at `path`, or None if it has no JSON there."""
        with contextlib.suppress(Fault, ValueError):
            async with self.request(path, None, {}) as response:
                return jsontext.loads(await read_body(response.content.iter_any()))
        return None

    def without_key(self, data: bytes) -> bytes:
        """Some servers quote the key in their errors."""
        key = self.endpoint.key.encode()
        return data.replace(key, b"[key]") if len(key) >= SHORTEST_SECRET else data

    async def close(self) -> None:
        await self._session.close()
