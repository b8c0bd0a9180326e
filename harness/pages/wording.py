"""What the page, the terminal and the Markdown all say about a run, and how to print it safely."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from harness.evidence.receipt import ChangedFile, CheckResult, Receipt

Event = Mapping[str, Any]

END_REASONS = {
    "finished": "the agent finished",
    "step_limit": "the agent ran out of steps",
    "time_limit": "the agent ran out of time",
    "token_limit": "the agent ran out of tokens",
    "context_limit": "the model's context was full",
    "disk_limit": "the worker filled its disk",
    "helper_lost": "the worker's helper was lost",
    "agent_exited": "the agent's program exited",
    "no_agent": "no agent ran",
    "model_error": "the model's service failed",
    "harness_error": "the harness failed",
    "interrupted": "a signal ended the run",
    "crashed": "the run died, and was recovered later",
}
_SAID_BY_COUNTS = ("passed", "a test failed")

# Controls other than tab and newline, and the marks that reorder text or break a line.
_UNSEEN = [
    *range(9),
    *range(11, 32),
    *range(0x7F, 0xA0),
    *range(0x2028, 0x202F),
    *range(0x2066, 0x206A),
    0x061C,
    0x200E,
    0x200F,
]
_SHOWN = {code: f"\\x{code:02x}" if code < 256 else f"\\u{code:04x}" for code in _UNSEEN}
_CI_COMMAND = re.compile(r"(?m)(?<=#)(?=#\w{0,16}\[)|^[^\S\n]*+:(?=:)")


class Fact(NamedTuple):
    label: str
    text: str
    tone: str = ""
    """good, warn, bad, or empty."""


def visible(text: str) -> str:
    """With each character that would act on a screen spelled out instead."""
    if text.replace("\n", "").isprintable():
        return text
    text = text.replace("\r\n", "\n").translate(_SHOWN)
    return text.encode(errors="backslashreplace").decode()


def inert(text: str) -> str:
    """`visible`, and with nothing left that a CI runner would take for a command."""
    text = visible(text)
    return _CI_COMMAND.sub(r"\g<0>\\", text) if "#" in text or "::" in text else text


def inert_json(value: object, indent: int | None = 2) -> str:
    """JSON that is safe in a terminal or a CI log, and still decodes to exactly `value`."""
    return json.dumps(value, indent=indent).replace("##", "#\\u0023").replace("\x7f", "\\u007f")


def one_line(text: object, width: int = 200) -> str:
    line = " ".join(str(text)[: 4 * width].split())
    return line if len(line) <= width else line[: width - 1] + "…"


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds // 60:.0f} min {seconds % 60:.0f} s"


def agent_name(agent: Mapping[str, Any]) -> str:
    kind, name, model = (str(agent.get(key) or "") for key in ("kind", "name", "model"))
    if kind == "script":
        return f"scripted agent{f' ({name})' if name else ''}, not a model"
    if kind == "solution":
        return "the task's own solution, not a model"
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
    return f"{graded if receipt.checks else 'Not graded'}; {ending(receipt.end_reason)}."


def check_outcome(check: CheckResult) -> str:
    counts = [f"{n} {word}" for word, n in check.tests if n and isinstance(n, int)]
    reason = "" if counts and check.reason in _SAID_BY_COUNTS else check.reason
    return "; ".join(filter(None, [", ".join(counts), reason])) or f"{check.trust} trust"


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
        return Fact("Changes", "none" if receipt.checks else "none recorded")
    text = f"{count(made.files, 'file')}: +{made.added:,} -{made.removed:,} lines"
    if made.omitted:
        text += f", {made.omitted:,} left out of the patch"
    return Fact("Changes", text + (", patch sealed" if made.patch == "sealed" else ""))


def custody(receipt: Receipt) -> Fact:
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
    return [trust(receipt), isolation(receipt), changes(receipt), custody(receipt)]


def spending(receipt: Receipt) -> list[Fact]:
    usage, resources = receipt.usage, receipt.resources
    facts = [
        Fact("Agent", agent_name(dict(receipt.agent))),
        Fact("Steps", f"{receipt.steps:,}"),
        Fact("Wall time", duration(resources.wall_s)),
    ]
    if usage.input_tokens or usage.output_tokens:
        text = f"{usage.input_tokens:,} in ({usage.cached_tokens:,} cached), "
        text += f"{usage.output_tokens:,} out, over {count(usage.model_calls, 'call')}"
        facts.append(Fact("Tokens", text))
    if resources.cpu_s is not None:
        facts.append(Fact("CPU time", duration(resources.cpu_s)))
    if resources.peak_memory_mb is not None:
        facts.append(Fact("Peak memory", f"{resources.peak_memory_mb:,.0f} MB"))
    return facts


def ownership(receipt: Receipt) -> list[Fact]:
    held = receipt.ownership
    if not (receipt.in_place or held.handed or held.unrestored):
        return [Fact("Workspace", "a private copy, so nothing of the user's changed hands")]
    where = "the user's folder, in place" if receipt.in_place else "a private copy"
    return [
        Fact("Workspace", where),
        Fact("Handed over", f"{held.handed:,}"),
        Fact("Restored", f"{held.restored:,}"),
        *[Fact("New", f"{held.created:,}, now the owner's")] * bool(held.created),
        *(Fact("Not restored", path, "bad") for path in held.unrestored),
    ]


def processes(receipt: Receipt) -> list[Fact]:
    return [
        Fact(
            process.outcome.capitalize(),
            f"{one_line(process.command or process.name)} (pid {process.pid}, uid {process.uid})",
            "" if process.outcome == "stopped" else "bad",
        )
        for process in receipt.cleanup.reaped
    ]


def confinement(receipt: Receipt) -> list[Fact]:
    network = receipt.isolation.network
    policy = network.policy if isinstance(network.policy, str) else ", ".join(network.policy)
    facts = [Fact("Network", policy)]
    if network.links:
        facts.append(Fact("Links", ", ".join(network.links)))
        facts.append(Fact("Routes", ", ".join(network.routes) or "none"))
    return facts + [Fact(name, how) for name, how in receipt.isolation.limits.items()]
