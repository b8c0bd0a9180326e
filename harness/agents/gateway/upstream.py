"""The gateway's far side: the only place where the real key is added."""

import asyncio
import contextlib
import io
import itertools
import json
import time
import urllib.request
from collections.abc import AsyncIterator, Mapping
from urllib.parse import urlsplit

import aiohttp

from harness.agents.gateway.routes import ROUTES, Route
from harness.agents.wire import faults
from harness.agents.wire.endpoint import Endpoint
from harness.agents.wire.faults import Fault, Kind, next_wait, read_fault
from harness.agents.wire.streams import read_body
from harness.errors import describe
from harness.sandbox.network.rules import is_loopback

SERVICE_FAULTS = (Kind.TRANSIENT, Kind.QUOTA, Kind.SETUP)
RATE_WINDOW_S = 61.0
_SHORTEST_SECRET = 12


class Upstream:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._session = aiohttp.ClientSession(
            timeout=aiohttp.ClientTimeout(sock_connect=20, sock_read=faults.SILENCE_S),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        url = urlsplit(endpoint.base_url)
        direct = is_loopback(url.hostname or "") or urllib.request.proxy_bypass(url.netloc)
        self._proxy = None if direct else urllib.request.getproxies().get(url.scheme)

    @contextlib.asynccontextmanager
    async def post(
        self, route: Route, body: bytes, headers: Mapping[str, str], query: str = ""
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Raises `Fault` if the connection fails, also while the response is being read."""
        if route.provider == "anthropic":
            sent = {"anthropic-version": "2023-06-01", **headers, "x-api-key": self._endpoint.key}
        else:
            sent = {**headers, "authorization": f"Bearer {self._endpoint.key}"}
        try:
            async with self._session.post(
                self._endpoint.base_url + route.upstream + query,
                data=io.BytesIO(body),
                headers={**sent, "content-type": "application/json"},
                proxy=self._proxy,
                allow_redirects=False,
            ) as response:
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Fault(Kind.TRANSIENT, f"the connection failed ({describe(error)})") from None

    def scrub(self, data: bytes) -> bytes:
        """Some servers quote the key in their errors. A short one is a placeholder."""
        key = self._endpoint.key.encode()
        return data.replace(key, b"[key]") if len(key) >= _SHORTEST_SECRET else data

    async def probe(self, patience_s: float) -> Fault | None:
        """The service's fault, if it keeps failing a request that the agent had no hand in.

        The agent can provoke errors, so only this shows that the provider is to blame.
        """
        started = time.monotonic()
        deadline = started + patience_s
        for attempt in itertools.count(1):
            fault = await self.probe_once(deadline)
            if fault is None or (wait := next_wait(fault, attempt, deadline)) is None:
                break
            await asyncio.sleep(wait)
        if fault is None or not fault.rate_limited:
            return fault
        # A flood can trip a rate limit, which proves nothing until it has had time to lift.
        if patience_s < RATE_WINDOW_S:
            return None
        await asyncio.sleep(max(started + RATE_WINDOW_S - time.monotonic(), 0))
        return await self.probe_once(deadline)

    async def probe_once(self, deadline: float) -> Fault | None:
        found = []
        for route in ROUTES.values():
            if route.provider == self._endpoint.provider:
                fault = await self._try(route, max(deadline - time.monotonic(), 5))
                if fault is None or fault.kind not in SERVICE_FAULTS:
                    return None
                found.append(fault)
        # A server need not have every route, so "not found" is the weakest evidence.
        return min(found, key=lambda fault: SERVICE_FAULTS.index(fault.kind))

    async def _try(self, route: Route, timeout_s: float) -> Fault | None:
        body = json.dumps({**route.probe, "model": self._endpoint.model}).encode()
        try:
            async with asyncio.timeout(timeout_s), self.post(route, body, {}) as response:
                data = await read_body(response.content.iter_any())
        except Fault as fault:
            return fault
        except TimeoutError:
            return Fault(Kind.TRANSIENT, "it does not answer")
        if response.status != 200:
            return read_fault(response.status, data, response.headers)
        reply = route.reply_type()
        reply.take(data, whole=True)
        return reply.fault

    async def close(self) -> None:
        await self._session.close()
