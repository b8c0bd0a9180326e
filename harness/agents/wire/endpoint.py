"""Where a model is served, and how to reach it: the key, further headers and the proxy."""

import os
import re
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from harness import userfiles
from harness.errors import Refusal
from harness.sandbox.network.rules import is_loopback

PROVIDERS = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}
NO_KEY = "none"
SHORTEST_SECRET = 12
"""A shorter key or header is a placeholder or a label, and hiding it would garble other text."""

# Not gpt-oss, gpt2 or gpt-j, which people serve themselves.
_OPENAI_MODEL = re.compile(
    r"(ft:)?(gpt-([3-9]|\d\d|audio|daybreak|rosalind)|o\d\b|chatgpt-|codex-|computer-use-)"
)
_ACCOUNT_HEADERS = {"OPENAI_ORG_ID": "openai-organization", "OPENAI_PROJECT_ID": "openai-project"}
_PROXY_SCHEMES = ("http", "https", "socks4", "socks4a", "socks5", "socks5h")


@dataclass(frozen=True)
class Endpoint:
    provider: str
    model: str
    base_url: str
    """As the provider's SDK takes it: OpenAI's ends in /v1, and Anthropic's does not."""
    key: str = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    """What the provider's SDK would add from the environment. The names are in lower case."""
    proxy: str | None = field(default=None, repr=False)

    @property
    def host(self) -> str:
        return urlsplit(self.base_url).hostname or ""

    @property
    def is_makers_server(self) -> bool:
        """Whether this is OpenAI's or Anthropic's own service, and not another with its API."""
        return self.host == urlsplit(PROVIDERS[self.provider]).hostname

    @property
    def is_openai_model(self) -> bool:
        return self.provider == "openai" and bool(
            self.is_makers_server or _OPENAI_MODEL.match(self.model)
        )

    @property
    def label(self) -> str:
        return f"{self.provider}/{self.model}"

    @property
    def secrets(self) -> tuple[str, ...]:
        headers = (value for value in self.headers.values() if len(value) >= SHORTEST_SECRET)
        return (*headers, *([] if self.key == NO_KEY else [self.key]))


def find_endpoint(model: str, base_url: str | None, *, needs_key: bool = True) -> Endpoint:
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
    if needs_key and not key and base_url is None:
        raise Refusal(
            f"{prefix}_API_KEY is not set. Set it, and under sudo pass it on with "
            f"`sudo --preserve-env={prefix}_API_KEY`."
        )
    if not re.fullmatch(r"[ -~]*", key):
        raise Refusal(f"{prefix}_API_KEY holds a character that no key has. Set it again.")
    url = PROVIDERS[provider] if base_url is None else _checked_url(base_url, source)
    if provider == "anthropic":
        url = url.removesuffix("/v1")
    return Endpoint(provider, name, url, key or NO_KEY, _headers(prefix), _proxy(url))


def _headers(prefix: str) -> dict[str, str]:
    custom = f"{prefix}_CUSTOM_HEADERS"
    found = [
        (variable, name, os.environ[variable])
        for variable, name in _ACCOUNT_HEADERS.items()
        if variable.startswith(prefix) and os.environ.get(variable)
    ]
    lines = (line.partition(":") for line in os.environ.get(custom, "").split("\n"))
    found += [(custom, name, value) for name, colon, value in lines if colon]
    for variable, name, value in found:
        if not re.fullmatch(r"[\w-]+:[ -~]*", f"{name.strip()}:{value.strip()}", re.ASCII):
            raise Refusal(f"{variable} holds a character that no header can. Set it again.")
    return {name.strip().lower(): value.strip() for _, name, value in found}


def _proxy(url: str) -> str | None:
    """The environment's proxy for `url`. A server on this machine is always reached directly."""
    parts, proxies = urlsplit(url), urllib.request.getproxies()
    host = parts.hostname or ""
    if is_loopback(host) or host in ("0.0.0.0", "::") or urllib.request.proxy_bypass(parts.netloc):
        return None
    kind = parts.scheme if parts.scheme in proxies else "all"
    if kind not in proxies:
        return None
    proxy = proxies[kind] if "://" in proxies[kind] else f"http://{proxies[kind]}"
    if proxy.partition("://")[0] not in _PROXY_SCHEMES:
        raise Refusal(
            f"{kind.upper()}_PROXY must start with one of {', '.join(_PROXY_SCHEMES)}. Correct "
            f"it, or add {host} to NO_PROXY."
        )
    return proxy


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
