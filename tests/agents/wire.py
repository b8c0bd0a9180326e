"""A scripted reply in each API's format, as a whole body and as the events of a stream."""

import json

SIGNATURE = "c2lnbmVk"
BABBLE = "and so on " * 20
STREAM_ERRORS = {
    "completions": {"error": {"type": "server_error", "message": "The server had an error"}},
    "messages": {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}},
    "responses": {"type": "error", "code": "server_error", "message": "The server had an error"},
}


def render(api, say, request, number):
    calls = [
        (
            rest[0] if rest else f"call_{number}_{index}",
            name,
            arguments if isinstance(arguments, str) else json.dumps(arguments),
        )
        for index, (name, arguments, *rest) in enumerate(say.calls)
    ]
    renderer = {"completions": chat, "messages": messages, "responses": responses}[api]
    return renderer(say, calls, request, {"id": f"reply_{number}", "model": request["model"]})


def pieces(text):
    size = max(len(text) // 3, 1)
    return [text[start : start + size] for start in range(0, len(text), size)]


def chat(say, calls, request, head):
    finish = say.stop or ("length" if say.cut_off else "tool_calls" if calls else "stop")
    message = {"role": "assistant", "content": say.text or None}
    deltas = [{"role": "assistant"}, *({"content": piece} for piece in pieces(say.text))]
    if say.thinking:
        deltas.insert(1, {"reasoning_content": say.thinking})
    for index, (id, name, arguments) in enumerate(calls):
        made = {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
        message.setdefault("tool_calls", []).append(made)
        parts = [made | {"function": {"name": name, "arguments": ""}}]
        parts += [{"function": {"arguments": piece}} for piece in pieces(arguments)]
        deltas += [{"tool_calls": [part | {"index": index}]} for part in parts]
    chunk = head | {"object": "chat.completion.chunk", "created": 1}
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": finish})
    events = [chunk | {"choices": [choice]} for choice in choices]
    choice = {"index": 0, "message": message, "finish_reason": finish}
    whole = chunk | {"object": "chat.completion", "choices": [choice]}
    if say.usage:
        whole["usage"] = openai_usage(say, "prompt_tokens", "completion_tokens")
        if request.get("stream_options", {}).get("include_usage"):
            events.append(chunk | {"choices": [], "usage": whole["usage"]})
    return whole, [*events, "[DONE]"]


def openai_usage(say, read_name, written_name):
    read, written, cached = say.usage
    return {
        read_name: read,
        f"{read_name}_details": {"cached_tokens": cached},
        written_name: written,
        f"{written_name}_details": {"reasoning_tokens": 0},
        "total_tokens": read + written,
        **say.more_usage,
    }


def messages(say, calls, request, head):
    read, written, cached = say.usage or (0, 0, 0)
    usage = {"input_tokens": read - cached, "cache_read_input_tokens": cached, "output_tokens": 0}
    start = head | {"type": "message", "role": "assistant", "content": [], "usage": usage}
    blocks = []  # Each as it ends, as it starts, and its deltas.
    if say.thinking:
        block = {"type": "thinking", "thinking": say.thinking, "signature": SIGNATURE}
        deltas = [{"type": f"{key}_delta", key: block[key]} for key in ("thinking", "signature")]
        blocks.append((block, block | {"thinking": "", "signature": ""}, deltas))
    if say.text:
        deltas = [{"type": "text_delta", "text": piece} for piece in pieces(say.text)]
        blocks.append(({"type": "text", "text": say.text}, {"type": "text", "text": ""}, deltas))
    for id, name, arguments in calls:
        block = {"type": "tool_use", "id": id, "name": name, "input": {}}
        deltas = [{"type": "input_json_delta", "partial_json": p} for p in pieces(arguments)]
        blocks.append((block | {"input": parsed(arguments)}, block, deltas))
    events = [{"type": "message_start", "message": start}, {"type": "ping"}]
    for index, (_, opening, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": opening})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    stop = {"stop_reason": "max_tokens" if say.cut_off else "tool_use" if calls else "end_turn"}
    stop["stop_reason"] = say.stop or stop["stop_reason"]
    final_usage = {"output_tokens": written, **say.more_usage}
    events.append({"type": "message_delta", "delta": stop, "usage": final_usage})
    ended = {"content": [b for b, _, _ in blocks], "usage": usage | final_usage}
    return start | stop | ended, [*events, {"type": "message_stop"}]


def parsed(arguments):
    try:
        return json.loads(arguments)
    except (ValueError, RecursionError):
        return {}


def responses(say, calls, request, head):
    items = []
    if say.thinking:
        item = {"type": "reasoning", "id": f"rs_{head['id']}", "summary": []}
        items.append(item | {"encrypted_content": f"sealed:{say.thinking}"})
    if say.text:
        content = [{"type": "output_text", "text": say.text, "annotations": []}]
        item = {"type": "message", "id": f"msg_{head['id']}", "role": "assistant"}
        items.append(item | {"status": "completed", "content": content})
    for id, name, arguments in calls:
        item = {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name}
        if "/" in name:
            item["namespace"], item["name"] = name.split("/")
        if name == "exec":  # Codex's tool that takes JavaScript, and no JSON.
            items.append(item | {"type": "custom_tool_call", "input": arguments})
        else:
            items.append(item | {"status": "completed", "arguments": arguments})
    start = head | {"object": "response", "created_at": 1, "status": "in_progress", "output": []}
    whole = start | {"status": "completed", "output": items}
    if say.cut_off or say.stop:
        reason = say.stop or "max_output_tokens"
        whole |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
    if say.usage:
        whole["usage"] = openai_usage(say, "input_tokens", "output_tokens")
    events = [{"type": "response.created", "response": start}]
    for index, item in enumerate(items):
        place = {"output_index": index, "item_id": item["id"], "content_index": 0}
        kind = "output_text" if "content" in item else "function_call_arguments"
        events.append({"type": "response.output_item.added", "item": item, **place})
        for piece in pieces(item.get("arguments", say.text if "content" in item else "")):
            events.append({"type": f"response.{kind}.delta", "delta": piece, **place})
        events.append({"type": "response.output_item.done", "item": item, **place})
    events.append({"type": f"response.{whole['status']}", "response": whole})
    return whole, [event | {"sequence_number": number} for number, event in enumerate(events)]
