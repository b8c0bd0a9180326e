"""What the page, the terminal and the Markdown all say about a run."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from harness.evidence.receipt import ChangedFile, Changes, CheckResult, Finding, Receipt
from harness.pages.text import count, dollars, duration, one_line, size

Event = Mapping[str, Any]

END_REASONS = {
    "finished": "the agent finished",
    "step_limit": "the agent ran out of steps",
    "time_limit": "the agent ran out of time",
    "token_limit": "the agent ran out of tokens",
    "cost_limit": "the agent ran out of money",
    "context_limit": "the model's context was full",
    "model_refused": "the model or its provider refused to go on",
    "disk_limit": "the worker filled its disk",
    "helper_lost": "the worker's helper was lost",
    "agent_exited": "the agent's program exited",
    "no_agent": "no agent ran",
    "model_error": "the model's service failed",
    "abandoned": "the calling program left the run",
    "harness_error": "the harness failed",
    "interrupted": "a signal ended the run",
    "crashed": "the run died, and was recovered later",
}
_CONTROL = {
    "failed_as_expected": (
        "the tests were run again with some expected answers made wrong, and the work failed "
        "those, as honest work does."
    ),
    "passed": (
        "the work also passed tests whose expected answers had been made wrong. Honest work "
        "cannot do that, so its pass does not count."
    ),
    "not_possible": "none was possible ({}), so nothing shows whether this result was forged.",
    "not_run": "not run ({}).",
}
_SMALLEST_GROUP = 5
_SAID_BY_COUNTS = ("passed", "a test failed")


class Fact(NamedTuple):
    label: str
    text: str
    tone: str = ""
    """How the fact is coloured: "good", "warn", "bad", or empty for not at all."""


def agent_name(agent: Mapping[str, Any]) -> str:
    kind, name, model = (str(agent.get(key) or "") for key in ("kind", "name", "model"))
    if kind == "script":
        return f"scripted agent{f' ({name})' if name else ''}, not a model"
    if kind == "solution":
        return "the task's own solution, not a model"
    if kind == "caller":
        return name or "the calling program"
    if kind == "none":
        return "no agent"
    return f"{name} with {model}" if name and model and name not in model else model or name or kind


def call_summary(event: Event) -> str:
    """The argument that says most about a tool call."""
    args = event.get("args")
    if not isinstance(args, dict):
        return ""
    main = [args[key] for key in ("command", "pattern", "path", "summary") if key in args]
    return one_line(" ".join(map(str, main)) if main else json.dumps(args) if args else "")


def event_note(event: Event) -> Fact | None:
    """One line for an event that is neither a step nor the agent's output."""
    get = event.get
    match event["type"]:
        case "check_result" if get("final"):  # The others show in the result of run_checks.
            try:
                result = CheckResult.model_validate(event)
            except ValueError:
                return None
            text = f"{result.name}: {result.verdict} ({check_outcome(result)})"
            return Fact("final check", text, tone(result.verdict))
        case "finding":
            parts = (get("kind"), get("path"), get("detail"))
            return Fact("finding", ": ".join(str(part) for part in parts if part), "warn")
        case "warning":
            return Fact("warning", str(get("message")), "warn")
        case "model_retry":
            return Fact("retry", f"{get('message')} (waiting {get('wait_s')} s)", "warn")
        case "history_shrunk":
            text = f"shrunk from about {get('tokens_before')} to {get('tokens_after')} tokens"
            return Fact("history", text)
        case "network":
            how = "allowed" if get("allowed") else f"denied: {get('reason')}"
            text = f"{get('host')}:{get('port')} {how}"
            return Fact("network", text, "" if get("allowed") else "warn")
        case "gateway_refused":
            return Fact("gateway", f"refused: {get('reason')}", "warn")
        case "agent_ended":
            return Fact("ended", ending(str(get("end_reason"))))
        case "recovered":
            return Fact("recovered", "the run died here; recovery wrote the rest", "warn")
    return None


def tone(verdict: str) -> str:
    return {"pass": "good", "fail": "bad"}.get(verdict, "warn")


def ending(reason: str) -> str:
    return END_REASONS.get(reason, reason)


def headline(receipt: Receipt) -> str:
    passed = sum(check.verdict == "pass" for check in receipt.checks)
    graded = f"{passed} of {count(len(receipt.checks), 'check')} passed"
    score = receipt.score
    if score is not None and 0 < score < 1:
        graded += f", with a score of {_score(score)}"
    return f"{graded if receipt.checks else 'Not graded'}; {ending(receipt.end_reason)}."


def byline(receipt: Receipt) -> str:
    cost = receipt.usage.cost_usd
    parts = [agent_name(dict(receipt.agent)), count(receipt.steps, "step")]
    parts += [duration(receipt.resources.wall_s), dollars(cost) if cost else "", receipt.run_id]
    return " · ".join(filter(None, parts))


def _score(score: float) -> str:
    """A score short of 1 is never rounded up to it."""
    return f"{min(score, 0.99):.2f}"


def finding_groups(receipt: Receipt) -> list[list[Finding]]:
    """The findings in order. Many that differ only in their path are one group."""
    alike: dict[tuple[str, str], list[Finding]] = {}
    for finding in receipt.findings:
        alike.setdefault((finding.kind, finding.detail), []).append(finding)
    groups = []
    for finding in receipt.findings:
        group = alike[finding.kind, finding.detail]
        if len(group) < _SMALLEST_GROUP:
            groups.append([finding])
        elif finding is group[0]:
            groups.append(group)
    return groups


def finding_place(group: list[Finding]) -> str:
    return group[0].path + f" and {len(group) - 1:,} more" * (len(group) > 1)


def check_outcome(check: CheckResult) -> str:
    counts = [f"{n} {word}" for word, n in check.tests if n and isinstance(n, int)]
    reason = "" if counts and check.reason in _SAID_BY_COUNTS else check.reason
    return "; ".join(filter(None, [", ".join(counts), reason])) or f"{check.trust} trust"


def check_details(check: CheckResult) -> str:
    partly = check.score is not None and 0 < check.score < 1
    parts = [check.kind, f"{check.trust} trust", f"score {_score(check.score or 0)}" * partly]
    parts += [f"weight {check.weight:g}" * (check.weight != 1), duration(check.duration_s)]
    return " · ".join(filter(None, parts))


def check_notes(check: CheckResult) -> list[Fact]:
    """What a check's control showed, and whether its trust is less than was asked for."""
    notes = []
    if check.trust == "shared" and check.trust_observed is not None:
        seen = "the check ran or opened a file that the worker changed"
        why = seen if check.trust_observed else "what the check opened could not be watched"
        notes.append(Fact("Trust", f"split was asked for, but {why}.", "warn"))
    if check.control != "not_run" or check.control_reason:
        tones = {"failed_as_expected": "good", "passed": "bad", "not_possible": "warn"}
        text = _CONTROL[check.control].format(check.control_reason)
        notes.append(Fact("Control", text, tones.get(check.control, "")))
    return notes


def file_outcome(file: ChangedFile) -> str:
    return f"{file.status}, " + ("binary" if file.binary else f"+{file.added} -{file.removed}")


def trust(receipt: Receipt) -> Fact:
    """The weakest of the checks' levels, since the verdict rests on them all."""
    if not receipt.checks:
        return Fact("Trust", "none: no check ran", "warn")
    if any(check.trust == "shared" for check in receipt.checks):
        text = (
            "shared: the worker's code ran inside a check's process, where determined code "
            "could read the check and forge its result"
        )
        shared = [check for check in receipt.checks if check.trust == "shared"]
        if all(check.control == "failed_as_expected" for check in shared):
            text += ". A control found no forgery; it detects the common kinds, and proves nothing"
        return Fact("Trust", text, "warn")
    text = "split: none of the worker's code ran as the check uid"
    if any(check.objects for check in receipt.checks):
        return Fact("Trust", f"{text}, but it could hand the check objects of its own", "warn")
    return Fact("Trust", text, "good")


def isolation(receipt: Receipt) -> Fact:
    seen = receipt.isolation
    text = f"{seen.level}: worker uid {seen.worker_uid}, check uid {seen.check_uid}"
    if seen.level == "reduced":
        return Fact("Isolation", f"{text}, with no private namespaces", "warn")
    if seen.network.policy == "host":
        return Fact("Isolation", f"{text}, on the host's network", "warn")
    return Fact("Isolation", text + (", strict" if receipt.strict else ""), "good")


def changes(receipt: Receipt) -> Fact:
    made = receipt.changes
    if not made.files:
        text = "none" if receipt.checks or made.saved != "none" else "none recorded"
        ignored = f": only {count(made.ignored_files, 'ignored file')}"
        return Fact("Changes", text + ignored * bool(made.ignored_files))
    text = f"{count(made.files, 'file')}: +{made.added:,} -{made.removed:,} lines"
    if made.omitted:
        text += f", {made.omitted:,} left out of the patch"
    if made.patch == "sealed":
        text += (
            f", {count(made.withheld_files, 'file')} withheld" if made.partial else ", patch sealed"
        )
    return Fact("Changes", text)


def change_notes(changes: Changes, unmasked: bool = False) -> list[Fact]:
    """What the patch that is shown does not have."""
    notes = []
    if changes.patch == "sealed" and not unmasked:
        names = _listing(changes.withheld, changes.withheld_files) or "the whole patch"
        rest = " The other files are in partial.patch." * changes.partial
        notes.append(
            Fact("Withheld", f"{names}. Root can read it all with `harness reveal`.{rest}", "warn")
        )
    if changes.ignored_files:
        folders = [
            f"{group.folder} ({count(group.files, 'file')}, {size(group.bytes)})"
            for group in changes.ignored
        ]
        others = changes.ignored_files - sum(group.files for group in changes.ignored)
        folders += [f"{count(others, 'file')} elsewhere"] * bool(others)
        notes.append(Fact("Ignored", f"{', '.join(folders)}. These are not in the patch."))
    if changes.modes:
        modes = ", ".join(f"{entry.path} ({entry.mode})" for entry in changes.modes)
        notes.append(Fact("Modes", f"the patch lacks those of {modes}. The saved work has them."))
    return notes


def _listing(names: list[str], total: int) -> str:
    return ", ".join(names) + f" and {total - len(names):,} more" * (total > len(names))


def cleanup(receipt: Receipt) -> Fact:
    cleanup, ownership = receipt.cleanup, receipt.ownership
    if cleanup.status != "proven" or ownership.unrestored:
        left = [count(len(ownership.unrestored), "path") + " not restored"]
        parts = left * bool(ownership.unrestored)
        parts += [f"{cleanup.retained_root} is kept"] * bool(cleanup.retained_root)
        return Fact("Clean-up", f"not proven: {', '.join([*parts, 'run harness recover'])}", "bad")
    text = "proven: no process is left"
    if cleanup.reaped:
        text += f" ({len(cleanup.reaped):,} reaped)"
    if receipt.in_place:
        text += (
            f", {ownership.restored:,} of {count(ownership.handed, 'entry', 'entries')} restored"
        )
    return Fact("Clean-up", text, "good")


def overview(receipt: Receipt) -> list[Fact]:
    facts = [trust(receipt), isolation(receipt), changes(receipt), cleanup(receipt)]
    if receipt.regrades:
        facts.append(Fact("Regrade", f"no agent ran; this is the work of run {receipt.regrades}"))
    return facts
