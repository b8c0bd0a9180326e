"""A run's journal in the Agent Trajectory Interchange Format. The journal is already masked."""

from collections.abc import Iterable
from typing import Any

from harness.evidence.receipt import Receipt
from harness.pages.wording import Event

VERSION = "ATIF-v1.6"

Step = dict[str, Any]


def trajectory(receipt: Receipt, events: Iterable[Event]) -> dict[str, Any]:
    agent, usage = receipt.agent, receipt.usage
    steps = [{"step_id": number, **step} for number, step in enumerate(_steps(events), 1)]
    return {
        "schema_version": VERSION,
        "session_id": receipt.run_id,
        "agent": {
            "name": agent.name or agent.kind,
            "version": _agent_version(receipt),
            **({"model_name": agent.model} if agent.model else {}),
            "extra": {
                "kind": agent.kind,
                "settings": agent.settings,
                "runner": "privsep-harness",
                "runner_version": receipt.harness_version,
            },
        },
        "steps": steps,
        "notes": "Check text and secrets are masked. The agent saw its tools' output unmasked.",
        "final_metrics": {
            "total_prompt_tokens": usage.input_tokens,
            "total_completion_tokens": usage.output_tokens,
            "total_cached_tokens": usage.cached_tokens,
            **({} if usage.cost_usd is None else {"total_cost_usd": usage.cost_usd}),
            "total_steps": len(steps),
        },
        "extra": {
            "task": receipt.task,
            "verdict": receipt.verdict,
            "end_reason": receipt.end_reason,
            "checks": [check.model_dump() for check in receipt.checks],
            "findings": [finding.model_dump() for finding in receipt.findings],
        },
    }


def _agent_version(receipt: Receipt) -> str:
    """The format requires one. Only the agents that are part of the harness have its version."""
    built_in = receipt.agent.kind in ("model", "script", "solution", "none")
    return receipt.agent.version or (receipt.harness_version if built_in else "unknown")


def _steps(events: Iterable[Event]) -> list[Step]:
    steps: list[Step] = [{"source": "user", "message": ""}]
    turns: dict[str, Step] = {}
    callers: dict[str, Step] = {}
    printed: list[str] = []

    def turn(event: Event) -> Step:
        number = str(event.get("step"))
        if number not in turns:
            turns[number] = {"timestamp": event.get("time"), "source": "agent", "message": ""}
            steps.append(turns[number])
        return turns[number]

    for event in events:
        call_id = str(event.get("id") or "")
        match event["type"]:
            case "run_started":
                steps[0].update(timestamp=event.get("time"), message=event.get("prompt") or "")
            case "model_turn":
                turn(event).update(message=event.get("text") or "", **_spent(event))
            case "tool_call":
                args = event.get("args")
                call = {
                    "tool_call_id": call_id,
                    "function_name": str(event.get("tool")),
                    "arguments": args if isinstance(args, dict) else {"input": args},
                }
                callers[call_id] = turn(event)
                callers[call_id].setdefault("tool_calls", []).append(call)
            case "tool_result":
                result = {"content": str(event.get("output"))}
                if call_id in callers:
                    result["source_call_id"] = call_id
                step = callers.get(call_id) or turn(event)
                step.setdefault("observation", {"results": []})["results"].append(result)
            case "agent_output":
                printed.append(str(event.get("output")))
    if printed:
        steps.append({"source": "agent", "message": "".join(printed), "extra": {"console": True}})
    return steps


def _spent(event: Event) -> Step:
    if not event.get("model"):
        return {}
    metrics = {
        "prompt_tokens": event.get("input_tokens") or 0,
        "completion_tokens": event.get("output_tokens") or 0,
        "cached_tokens": event.get("cached_tokens") or 0,
    }
    if event.get("cost_usd") is not None:
        metrics["cost_usd"] = event["cost_usd"]
    return {"model_name": event["model"], "metrics": metrics}
