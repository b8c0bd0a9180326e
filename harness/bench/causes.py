"""Why a run did not pass, in few enough words that runs can be counted by it."""

from harness.evidence.receipt import Receipt
from harness.pages.wording import END_REASONS

CONTROL_PASSED = "it passed a control, which honest code must fail"
NO_CHANGE = "the agent changed nothing"
NO_RECEIPT = {"refused": "the run was refused", "lost": "the run left no receipt"}

_CONTROLS_WORST_FIRST = ("passed", "not_possible", "failed_as_expected")
_STOPPED_EARLY = ("model_refused", "helper_lost", "agent_exited")


def cause_of(receipt: Receipt) -> str:
    """The first that applies: a cheat, an early end of the work, no work, or a check's reason."""
    if receipt.verdict == "pass":
        return ""
    ending = END_REASONS.get(receipt.end_reason, receipt.end_reason)
    reasons = [c.reason or c.verdict for c in receipt.checks if c.verdict == receipt.verdict]
    in_a_check = "".join(_as_sentence(reason) for reason in reasons[:1])
    if receipt.verdict == "error":
        return in_a_check or (
            "the clean-up was not proven" if receipt.score is not None else ending
        )
    if control_of(receipt) == "passed":
        return CONTROL_PASSED
    if receipt.end_reason.endswith("_limit") or receipt.end_reason in _STOPPED_EARLY:
        return ending
    if receipt.agent.kind != "none" and not (
        receipt.changes.files or receipt.changes.ignored_files
    ):
        return NO_CHANGE
    return in_a_check or ending


def _as_sentence(reason: str) -> str:
    """Some reasons have no subject, such as "timed out"."""
    return reason if reason.startswith(("a ", "an ", "the ", "no ")) else f"a check {reason}"


def control_of(receipt: Receipt) -> str:
    """The worst result among the run's controls."""
    seen = {check.control for check in receipt.checks}
    return next((result for result in _CONTROLS_WORST_FIRST if result in seen), "not_run")
