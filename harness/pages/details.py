"""The receipt's details: what was used, handed over, stopped and limited."""

from harness.evidence.receipt import Receipt
from harness.evidence.receipt.image import ImageUsed
from harness.pages.text import count, dollars, duration, one_line
from harness.pages.wording import Fact, agent_name


def sections(receipt: Receipt) -> list[tuple[str, str, list[Fact]]]:
    """Each section's id on the page, its title and its facts."""
    return [
        ("resources", "Tokens and resources", spending(receipt)),
        *([("image", "Image", image(receipt.image))] if receipt.image else []),
        ("ownership", "Ownership", ownership(receipt)),
        ("processes", "Processes reaped", processes(receipt)),
        ("limits", "Network and limits", limits(receipt)),
    ]


def sections_as_text(receipt: Receipt) -> list[tuple[str, list[Fact]]]:
    """The same sections, and what was observed of the isolation."""
    seen = receipt.isolation
    return [
        *((title, facts) for _, title, facts in sections(receipt)),
        ("Isolation observed", [Fact("seen", text, "good") for text in seen.observed]),
        ("Not observed", [Fact("unknown", text, "warn") for text in seen.not_observed]),
    ]


def spending(receipt: Receipt) -> list[Fact]:
    usage, resources = receipt.usage, receipt.resources
    facts = [
        Fact("Agent", agent_name(dict(receipt.agent))),
        Fact("Steps", f"{receipt.steps:,}"),
        Fact("Wall time", duration(resources.wall_s)),
    ]
    if receipt.started_from:
        facts.append(Fact("Began with", f"the work of run {receipt.started_from}"))
    if receipt.image:
        facts.append(Fact("Image", f"{receipt.image.source} ({receipt.image.digest})"))
    if receipt.agent.settings:
        chosen = (f"{name} {one_line(value, 80)}" for name, value in receipt.agent.settings.items())
        facts.insert(1, Fact("Settings", "; ".join(chosen)))
    if usage.input_tokens or usage.output_tokens:
        text = f"{usage.input_tokens:,} in ({usage.cached_tokens:,} cached), "
        text += f"{usage.output_tokens:,} out, over {count(usage.model_calls, 'call')}"
        facts.append(Fact("Tokens", text))
        cost = usage.cost_usd
        facts.append(Fact("Cost", "not known" if cost is None else dollars(cost)))
    if resources.cpu_s is not None:
        facts.append(Fact("CPU time", duration(resources.cpu_s)))
    if resources.peak_memory_mb is not None:
        facts.append(Fact("Peak memory", f"{resources.peak_memory_mb:,.0f} MB"))
    return facts


def image(used: ImageUsed) -> list[Fact]:
    facts = [Fact("Source", one_line(used.source)), Fact("Digest", used.digest)]
    facts.append(Fact("User", one_line(used.user)))
    if changes := used.changes:
        facts.append(Fact("Changed", f"{count(changes.files, 'path')} outside the workspace"))
        if changes.files > len(changes.listed):
            folders = changes.folders.items()
            return facts + [Fact(f"{files:,} in", one_line(path)) for path, files in folders]
        facts += [Fact(each.status.capitalize(), one_line(each.path)) for each in changes.listed]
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


def limits(receipt: Receipt) -> list[Fact]:
    network = receipt.isolation.network
    policy = network.policy if isinstance(network.policy, str) else ", ".join(network.policy)
    facts = [Fact("Network", policy)]
    if network.links:
        facts.append(Fact("Links", ", ".join(network.links)))
        facts.append(Fact("Routes", ", ".join(network.routes) or "none"))
    return facts + [Fact(name, how) for name, how in receipt.isolation.limits.items()]
