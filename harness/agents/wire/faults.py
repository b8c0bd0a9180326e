"""What a failed model call means, and how long to wait before the next."""

import email.utils
import enum
import math
import random
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from harness.agents import jsontext
from harness.agents.jsontext import as_count, as_dict, as_text
from harness.agents.wire.endpoint import Endpoint
from harness.errors import HarnessError

MAX_ATTEMPTS = 7
FIRST_WAIT_S = 0.5
MAX_WAIT_S = 120
SILENCE_S = 600
"""How long a provider may send nothing before the call counts as failed."""
LONGEST_CALL_S = 3600
"""How long one call may take, whatever the provider sends to keep it open."""


class Kind(enum.Enum):
    """What a failed call says about the next one."""

    TRANSIENT = "may pass if it is sent again"
    QUOTA = "the account cannot be used for now"
    SETUP = "the key, the model's name or the URL is wrong"
    CONTEXT = "the history is too long"
    GARBLED = "the server could not parse its own model's tool call"
    DECLINED = "the provider's content policy refused it"
    REQUEST = "this request is not acceptable"


SERVICE_FAULTS = (Kind.TRANSIENT, Kind.QUOTA, Kind.SETUP)

# Statuses alone do not tell these apart: most servers answer 400 to all of them.
_PHRASES = {
    Kind.QUOTA: r"insufficient_quota|credit balance|billing_(error|hard_limit)|usage limits",
    Kind.CONTEXT: (
        r"context[_ ](length|window|size|limit)|(prompt|input) is too long|request_too_large"
        r"|maximum model length|string_above_max_length|request too large for"
        r"|input token count.{0,30} exceeds"
    ),
    Kind.GARBLED: r"tool_use_failed|failed to parse (tool call|input)|error parsing tool call",
    Kind.DECLINED: (
        r"content_filter|content filtering|content_policy|invalid_prompt"
        r"|input was flagged|content exists risk"
    ),
}
_WRONG_KEY_OR_MODEL = re.compile(
    r"(invalid|incorrect|valid)[_ ](x-)?(api[_ -]key|model)|api[_ ]key[_ ](not valid|invalid|exp)"
    r"|model[_ ]not[_ ](found|exist)|unknown model|model\b.{0,200}(does not exist|not found)",
    re.IGNORECASE,
)
_WINDOW = re.compile(
    r"(?:context (?:length|size|window)(?: is| of)?|tokens allowed|model length of|tokens >)"
    r" \(?(?:only )?([1-9]\d{2,8})"
)
# An error inside a stream has no status of its own.
_STATUS_OF_LABEL = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}


class Fault(Exception):
    """One failed call."""

    def __init__(
        self, kind: Kind, message: str, status: int = 0, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.kind, self.status, self.retry_after = kind, status, retry_after

    @property
    def rate_limited(self) -> bool:
        return self.kind is Kind.TRANSIENT and self.status == 429

    @property
    def no_such_route(self) -> bool:
        """Whether the server lacks the API that was called, as opposed to the model."""
        return self.status in (404, 405, 501) and not _WRONG_KEY_OR_MODEL.search(str(self))

    @property
    def stated_window(self) -> int | None:
        """The size of the context window in tokens, if an overflow's message gives it."""
        match = _WINDOW.search(str(self))
        return int(match[1]) if match else None

    def as_error(self, endpoint: Endpoint) -> HarnessError:
        remedy = {
            Kind.QUOTA: "Run it again once the account has quota; a bench resumes where it was",
            Kind.SETUP: f"Check {endpoint.provider.upper()}_API_KEY, --model and --base-url, "
            "and the model's settings",
            Kind.TRANSIENT: "Check the service, and run it again",
        }.get(self.kind, "Check that this model and server take tool calls and these settings")
        message = f"{endpoint.label} at {endpoint.base_url}: {str(self).rstrip('.')}. {remedy}."
        for secret in endpoint.secrets:
            message = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "[key]", message)
        return HarnessError(message)


def read_fault(status: int | None, body: bytes | object, headers: Mapping[str, str]) -> Fault:
    """Classify an error response, or with no `status` an error event of a stream."""
    details, said = _read_error(body)
    # OpenRouter's own message is "Provider returned error", and the provider's is inside.
    cause, cause_said = _read_error(as_dict(details.get("metadata")).get("raw"))
    said = ": ".join(filter(None, [said, cause_said]))
    fields = (as_text(part.get(key)) for part in (details, cause) for key in ("type", "code"))
    labels = [label for label in fields if label not in ("", "error")]
    where = f"HTTP {status}" if status else "error in the stream"
    words = said.split()[:150]  # Whole words: half of a secret would escape the masker.
    message = f"{where}: {' '.join(words) or ' '.join(labels) or 'no reason given'}"
    status = status or as_count(details.get("code"))
    status = status or next((_STATUS_OF_LABEL[x] for x in labels if x in _STATUS_OF_LABEL), 500)
    wait = _retry_after(headers)
    # OpenAI has a code for each policy, such as cyber_policy or misalignment_policy_violation.
    by_policy = any(label.endswith(("_policy", "_policy_violation")) for label in labels)
    kind = Kind.DECLINED if by_policy else _classify(status, " ".join([*labels, *words]))
    if kind is Kind.DECLINED and words and labels:
        message += f" ({labels[-1][:100]})"
    if kind is Kind.TRANSIENT and wait is not None and wait > MAX_WAIT_S:
        return Fault(Kind.QUOTA, f"{message} (it asks for a wait of {wait:.0f} s)")
    return Fault(kind, message, status, wait)


def _read_error(body: object) -> tuple[dict[str, Any], str]:
    """An error's fields and its message, from JSON text, a parsed value or plain text."""
    if isinstance(body, bytes):
        body = body.decode(errors="replace")
    if isinstance(body, str):
        with suppress(ValueError):
            body = jsontext.loads(body)
    if isinstance(body, list) and body:  # Gemini wraps its error in an array.
        body = body[0]
    error = as_dict(body).get("error") or body
    details = as_dict(error)
    said = as_text(details.get("message")) or as_text(error) or as_text(details.get("detail"))
    return details, said


def _classify(status: int, text: str) -> Kind:
    for kind, phrases in _PHRASES.items():
        if re.search(phrases, text, re.IGNORECASE):
            return kind
    if status in (408, 409, 425, 429) or (status >= 500 and status != 501):
        return Kind.TRANSIENT
    if status < 400 or status in (401, 403, 404, 405, 407, 501) or _WRONG_KEY_OR_MODEL.search(text):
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
