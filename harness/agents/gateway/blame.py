"""Whether an outside agent's failed or unfinished calls are the provider's fault.

The agent can provoke errors and slow replies, and must not earn an `error` by that. So only a
probe, which the agent had no hand in, counts as proof against the provider.
"""

import time
from typing import NamedTuple

from harness.agents.settings import ModelSettings
from harness.agents.wire import probe
from harness.agents.wire.apis import Api
from harness.agents.wire.client import Client
from harness.agents.wire.faults import SERVICE_FAULTS, Fault, Kind
from harness.agents.wire.replies import Reply

_LASTING = (Kind.QUOTA, Kind.SETUP)
_PATIENT_S = 1
"""An agent that drops a reply sooner than this, once it has begun, did not give up waiting."""
_OUTAGE_SHARE = 0.1
"""Once calls have failed for this share of `wall_s`, a probe tells whether that time is lost."""


class Attempt(NamedTuple):
    """One call to the provider."""

    api: Api
    stream: bool
    started: float


class Blame:
    """Follows one run's calls, and probes the provider when they give cause."""

    def __init__(self, client: Client, settings: ModelSettings, wall_s: float) -> None:
        self._client, self._settings, self._wall_s = client, settings, wall_s
        self.last_fault: Fault | None = None
        """How the call that ended last failed, if it did."""
        self._suspect: Attempt | None = None
        """The last call, if it failed or was given up in a way that the provider could cause."""
        self._quickest_s: float | None = None
        """How long the quickest call that succeeded took."""
        self._setup_probed = False
        self._failing_since: float | None = None
        self._outage_probed = False
        self._outage: Fault | None = None
        self._lost_s = 0.0
        self._lost_to = ""

    def note_ended(self, attempt: Attempt, fault: Fault | None) -> None:
        self.last_fault = fault
        may_be_setup = fault and fault.kind is Kind.REQUEST and self._quickest_s is None
        if fault and (fault.kind in SERVICE_FAULTS or may_be_setup):
            self._suspect = attempt
            self._failing_since = self._failing_since or attempt.started
            return
        self._suspect = None
        if fault is None:
            took_s = time.monotonic() - attempt.started
            self._quickest_s = min(self._quickest_s or took_s, took_s)
            self._setup_probed = False
            self._end_outage(attempt.started)

    def note_dropped(self, attempt: Attempt, reply: Reply) -> None:
        """The agent hung up, or its time ran out, before the provider closed the reply."""
        if reply.stop or reply.fault:
            self.note_ended(attempt, reply.failure)
        elif not reply.size or time.monotonic() - attempt.started >= _PATIENT_S:
            self._suspect = attempt

    async def after_a_failure(self) -> Fault | None:
        """A fault that no retry will mend. Agents retry a wrong key or model for minutes."""
        if not (self._suspect and self.last_fault and self._failing_since):
            return None
        if self.last_fault.kind is not Kind.TRANSIENT:
            if self._setup_probed:
                return None
            self._setup_probed = True
            proof = await self._probe(self._suspect).once(probe.HURRIED_S)
            return proof if proof and proof.kind in _LASTING else None
        failing_s = time.monotonic() - self._failing_since
        if failing_s >= _OUTAGE_SHARE * self._wall_s and not self._outage_probed:
            self._outage_probed = True
            proof = await self._probe(self._suspect).once(probe.HURRIED_S)
            # The agent is still running, so it could be what makes the provider busy or slow.
            if proof and not proof.rate_limited and not isinstance(proof, probe.Unanswered):
                self._outage = proof
        return None

    async def at_the_end(self, patience_s: float, out_of_time: bool) -> Fault | None:
        """The provider's fault, if it is why the agent stopped. Call it with no call in flight."""
        if self._suspect and (fault := await self._probe(self._suspect).repeatedly(patience_s)):
            return fault
        self._end_outage(time.monotonic())
        if out_of_time:
            return probe.lost_time_fault(self._lost_s, self._wall_s, self._lost_to)
        return None

    def _end_outage(self, now: float) -> None:
        if self._outage and self._failing_since:
            self._lost_s += max(now - self._failing_since, 0)
            self._lost_to = str(self._outage)
        self._failing_since, self._outage, self._outage_probed = None, None, False

    def _probe(self, like: Attempt) -> probe.Probe:
        return probe.Probe(
            self._client, like.api, self._settings, stream=like.stream, quickest_s=self._quickest_s
        )
