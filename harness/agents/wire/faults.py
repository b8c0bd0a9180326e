"""What a failed model call means, and how long to wait before the next."""

import email.utils
import enum
import math
import random
import re
import time
from collections.abc import Mapping

from harness.agents import jsontext
from harness.agents.jsontext import as_count, as_dict, as_text
from harness.agents.wire.endpoint import Endpoint
from harness.errors import HarnessError

MAX_ATTEMPTS = 7
FIRST_WAIT_S = 0.5
MAX_WAIT_S = 120
SILENCE_S = 600
"""How long a provider may send nothing before the call counts as failed."""


class Kind(enum.Enum):
    TRANSIENT = "may pass if it is sent again"
    QUOTA = "the account cannot be used for now"
    SETUP = "the key, the model's name or the URL is wrong"
    CONTEXT = "the history is too long"
    GARBLED = "the server could not parse its own model's tool call"
    DECLINED = "the provider's content policy refused it"
    REQUEST = "this request is not acceptable"


_PHRASES = {
    Kind.QUOTA: r"insufficient_quota|credit balance|billing_(error|hard_limit)|usage limits",
    Kind.CONTEXT: (
        r"context[_ ](length|window|size|limit)|(prompt|input) is too long|request_too_large"
        r"|maximum model length|string_above_max_length|request too large for"
    ),
    Kind.GARBLED: r"tool_use_failed|failed to parse (tool call|input)|error parsing tool call",
    Kind.DECLINED: r"content_filter|content filtering|content_policy|invalid_prompt",
}
# An error inside a stream has no status of its own.
_STATUS_OF_TYPE = {"invalid_request_error": 400, "authentication_error": 401}


class Fault(Exception):
    """One failed call."""

    def __init__(
        self, kind: Kind, message: str, status: int = 0, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.kind, self.retry_after = kind, retry_after
        self.rate_limited = kind is Kind.TRANSIENT and status == 429

    def as_error(self, endpoint: Endpoint) -> HarnessError:
        remedy = {
            Kind.QUOTA: "Run it again once the account has quota; a bench resumes where it was",
            Kind.SETUP: f"Check {endpoint.provider.upper()}_API_KEY, --model and --base-url",
            Kind.TRANSIENT: "Check the service, and run it again",
        }.get(self.kind, "Check that this model and server support tool calls")
        message = f"{endpoint.label} at {endpoint.base_url}: {str(self).rstrip('.')}. {remedy}."
        for secret in endpoint.secrets:
            message = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "[key]", message)
        return HarnessError(message)


def read_fault(status: int | None, body: bytes | object, headers: Mapping[str, str]) -> Fault:
    """Classify an error response, or with no `status` an error event of a stream."""
    if isinstance(body, bytes):
        try:
            body = jsontext.loads(body)
        except ValueError:
            body = body.decode(errors="replace") if isinstance(body, bytes) else ""
    error = as_dict(body).get("error") or body
    details = as_dict(error)
    said = as_text(details.get("message")) or as_text(error) or as_text(details.get("detail"))
    labels = " ".join(as_text(details.get(key)) for key in ("type", "code"))
    where = f"HTTP {status}" if status else "error in the stream"
    words = said.split()[:150]  # Whole words: half of a secret would escape the masker.
    message = f"{where}: {' '.join(words) or labels.strip() or 'no reason given'}"
    status = status or as_count(details.get("code"))
    status = status or _STATUS_OF_TYPE.get(as_text(details.get("type")), 500)
    wait = _retry_after(headers)
    kind = _classify(status, f"{labels} {said}")
    if kind is Kind.TRANSIENT and wait is not None and wait > MAX_WAIT_S:
        return Fault(Kind.QUOTA, f"{message} (it asks for a wait of {wait:.0f} s)")
    return Fault(kind, message, status, wait)


def _classify(status: int, text: str) -> Kind:
    for kind, phrases in _PHRASES.items():
        if re.search(phrases, text, re.IGNORECASE):
            return kind
    if status in (408, 409, 425, 429) or status >= 500:
        return Kind.TRANSIENT
    if status < 400 or status in (401, 403, 404, 405, 407):
        return Kind.SETUP
    return {402: Kind.QUOTA, 413: Kind.CONTEXT}.get(status, Kind.REQUEST)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        value = headers.get(name, "")
        try:
            seconds = float(value) * unit
        except ValueError:
            try:
                seconds = email.utils.parsedate_to_datetime(value).timestamp() - time.time()
            except (ValueError, OverflowError):
                continue
        if math.isfinite(seconds):
            return max(seconds, 0)
    return None


def next_wait(fault: Fault, attempt: int, deadline: float) -> float | None:
    """Seconds to wait after failed attempt number `attempt`, or None to give up."""
    if fault.kind is not Kind.TRANSIENT or attempt >= MAX_ATTEMPTS:
        return None
    wait = fault.retry_after
    if wait is None:
        wait = FIRST_WAIT_S * 2 ** (attempt - 1) * random.uniform(0.75, 1.25)
    return wait if time.monotonic() + wait < deadline else None
