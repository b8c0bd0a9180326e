"""Where a model is served, and with which key."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from harness import userfiles
from harness.errors import Refusal

PROVIDERS = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}
NO_KEY = "none"


@dataclass(frozen=True)
class Endpoint:
    provider: str
    model: str
    base_url: str
    """As the provider's SDK takes it: OpenAI's ends in /v1, and Anthropic's does not."""
    key: str = field(repr=False)

    @property
    def label(self) -> str:
        return f"{self.provider}/{self.model}"

    @property
    def secrets(self) -> tuple[str, ...]:
        return () if self.key == NO_KEY else (self.key,)


def find_endpoint(model: str, base_url: str | None) -> Endpoint:
    """Read `--model`, `--base-url` and the environment, or raise `Refusal`."""
    provider, _, name = model.partition("/")
    if not name.strip() or not name.isprintable():
        raise Refusal(f"--model {model!r} is not PROVIDER/NAME. Use openai/NAME or anthropic/NAME.")
    if provider not in PROVIDERS:
        raise Refusal(
            f"--model: there is no provider {provider!r}. Did you mean "
            f"{userfiles.nearest(provider, PROVIDERS)!r}? For a server with OpenAI's API, such as "
            "vLLM, Ollama or llama.cpp, use --model openai/NAME --base-url URL."
        )
    prefix = provider.upper()
    source = "--base-url"
    if base_url is None:
        source = f"{prefix}_BASE_URL"
        base_url = os.environ.get(source) or None
    key = os.environ.get(f"{prefix}_API_KEY", "").strip()
    if not key and base_url is None:
        raise Refusal(
            f"{prefix}_API_KEY is not set. Set it, and under sudo pass it on with "
            f"`sudo --preserve-env={prefix}_API_KEY`."
        )
    if not re.fullmatch(r"[ -~]*", key):
        raise Refusal(f"{prefix}_API_KEY holds a character that no key has. Set it again.")
    url = PROVIDERS[provider] if base_url is None else _checked_url(base_url, source)
    if provider == "anthropic":
        url = url.removesuffix("/v1")
    return Endpoint(provider, name, url, key or NO_KEY)


def _checked_url(url: str, source: str) -> str:
    url = url.strip().rstrip("/")
    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    # The URL is not repeated, since a wrong one may hold a password.
    if not sound or "@" in parts.netloc or re.search(r"[^!-~]|[?#]", url):
        raise Refusal(
            f"{source} must be an http or https URL with no password and no query. "
            "Write it like http://127.0.0.1:8080/v1"
        )
    return url
