"""Keeping a conversation inside the model's context window."""

import asyncio
from contextlib import suppress
from urllib.parse import quote

from harness.agents.history import History
from harness.agents.jsontext import as_count, as_dict, as_dicts
from harness.agents.wire.client import Client
from harness.agents.wire.tokens import BYTES_PER_TOKEN

FULL = 0.85
"""The share of the window at which the history is shrunk. The rest is room for the reply."""
SMALLEST_WINDOW = 2048
_SMALL_HISTORY = 2000
"""Characters. Shrinking a history of this size would cost its latest steps, and gain little."""
_LOOK_UP_S = 5
# The names that vLLM, OpenRouter, Anthropic and Groq give it in their lists of models.
_SIZE_FIELDS = ("max_model_len", "context_length", "max_input_tokens", "context_window")


class Window:
    """Estimates a request's tokens from its bytes, by what the server counted for the last one."""

    def __init__(self, size: int | None, reply_room: int) -> None:
        self.size = size
        """The context window in tokens, as the user, the server or the table of prices gives it."""
        self._guess: int | None = None
        self._reply_room = reply_room
        self._tokens = self._bytes = self._most_tokens = 0
        self._words: int | None = None
        self._counts_have_risen = False

    def counted(self, request: bytes, tokens: int) -> None:
        """Note that the server counted `tokens` for the whole of `request`."""
        # Far fewer than text can take means that the server does not count all of its input.
        if tokens * 4 * BYTES_PER_TOKEN >= len(request):
            self._counts_have_risen |= 0 < self._tokens < tokens
            self._tokens, self._bytes, self._words = tokens, len(request), _words(request)
            self._most_tokens = max(self._most_tokens, tokens)

    def rewritten(self) -> None:
        """Note that the next request is no longer the last one with more at its end."""
        self._words = None

    def estimate(self, request: bytes) -> int:
        rate = self._tokens / self._bytes if self._bytes else 1 / BYTES_PER_TOKEN
        if len(request) <= self._bytes:
            return int(len(request) * rate)
        # New text can be denser than the old, as code and numbers are.
        return self._tokens + int((len(request) - self._bytes) * max(rate, 1 / 3))

    def is_nearly_full(self, request: bytes, history: History) -> bool:
        """False if the task itself fills the window, since dropping steps would then not help."""
        size = self.size or self._guess
        if size is None or history.size() < max(len(request) / 10, _SMALL_HISTORY):
            return False
        return self.estimate(request) > max(min(FULL * size, size - self._reply_room), size / 2)

    def was_cut(self, request: bytes, tokens: int) -> bool:
        """Whether the server silently dropped messages, as Ollama does, to count only `tokens`."""
        if self._words is None or not tokens or len(request) < 3 * SMALLEST_WINDOW:
            return False
        if tokens == self._tokens and not self._counts_have_risen:
            return False  # Some proxies report the same made-up usage for every call.
        # A word takes at least one token, so half as many is a count that no tokenizer gives.
        if tokens > self._tokens + (_words(request) - self._words) // 2:
            return False
        # Ollama's windows are powers of two by default. If that proves too large, go by what fit.
        fitted = max(self._most_tokens, tokens, SMALLEST_WINDOW)
        self._guess = fitted if self._guess or self.size else 1 << (fitted - 1).bit_length()
        self.size = None
        return True


def _words(request: bytes) -> int:
    return len(request.replace(b"\\n", b" ").split())


async def look_up_size(client: Client) -> int | None:
    """The window that the server lists for the model, if it lists one."""
    endpoint = client.endpoint
    one = endpoint.provider == "anthropic" and endpoint.is_makers_server
    path = "/v1/models" if endpoint.provider == "anthropic" else "/models"
    listing = {}
    with suppress(TimeoutError):
        async with asyncio.timeout(_LOOK_UP_S):
            found = await client.get_json(f"{path}/{quote(endpoint.model)}" if one else path)
            listing = as_dict(found)
    models = [listing] if one else as_dicts(listing.get("data"))
    for model in models:
        # llama.cpp serves its one model under any name.
        if len(models) == 1 or model.get("id") == endpoint.model:
            sizes = [*map(model.get, _SIZE_FIELDS), as_dict(model.get("meta")).get("n_ctx")]
            return next(filter(None, map(as_count, sizes)), None)
    return None
