"""A scripted provider on loopback that refuses what the real APIs refuse."""

import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.agents import wire

KEY = "sk-made-up-for-tests-4f9c2b7e1d8a6c35"
NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


@dataclass
class Say:
    """A reply. A call is (name, arguments) or (name, arguments, id); text arguments go as is."""

    text: str = ""
    calls: list = field(default_factory=list)
    usage: tuple | None = (100, 20, 0)
    cut_off: bool = False
    thinking: str = ""
    mishap: str = ""
    """Halfway through the stream: "error", "drop", "end" (tidily, but early) or "stall". Streamed
    or not: "silent", or "trickle" for a byte now and then. "babble" streams text without end."""
    stop: str = ""
    more_usage: dict = field(default_factory=dict)


@dataclass
class Fail:
    status: int
    message: str = "Something went wrong"
    type: str = "api_error"
    headers: dict = field(default_factory=dict)
    body: object = None
    """In place of the usual one."""


def call(name, **arguments):
    return Say(calls=[(name, arguments)])


@dataclass
class Request:
    path: str
    headers: dict
    body: dict


class Provider:
    """Plays `replies` in order, then repeats the last. A reply may be a function of the request."""

    models = None
    """What it lists at /v1/models."""

    def __init__(self, *replies, context_chars=None, max_tokens=None, streams=True):
        self.replies, self.requests, self.violations = list(replies), [], []
        self.context_chars, self.max_tokens, self.streams = context_chars, max_tokens, streams
        self.closing, self.lock = threading.Event(), threading.Lock()

    def __enter__(self):
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.provider = self
        self.thread = threading.Thread(target=self.server.serve_forever, args=(0.01,))
        self.thread.start()
        return self

    def __exit__(self, *exception):
        self.closing.set()
        self.server.shutdown()
        self.server.server_close()
        self.thread.join()
        assert exception[0] or not self.violations

    def url(self, provider):
        root = f"http://127.0.0.1:{self.server.server_port}"
        return f"{root}/v1" if provider == "openai" else root

    def render(self, api, reply, body, number):
        return wire.render(api, reply, body, number)

    def check(self, api, body, headers):
        """Fail an assertion for a request that the harness must never send."""
        RULES[api](body, headers)

    def answer(self, api, request):
        body, headers = request.body, request.headers
        key = headers.get("authorization", "").removeprefix("Bearer ")
        if api == "messages":
            key = headers.get("x-api-key", key)
        if key != KEY:
            return Fail(401, f"Incorrect API key provided: {key}", "authentication_error")
        try:
            json.dumps(body, ensure_ascii=False, allow_nan=False).encode()
            self.check(api, body, headers)
        except (AssertionError, LookupError, TypeError, ValueError) as error:
            self.violations.append(repr(error))
            return Fail(400, repr(error), "invalid_request_error")
        if self.max_tokens and body["max_tokens"] > self.max_tokens:
            message = f"max_tokens: {body['max_tokens']} > {self.max_tokens}, which is the maximum"
            return Fail(400, message, "invalid_request_error")
        if self.context_chars and len(json.dumps(body)) > self.context_chars:
            message = "This model's maximum context length is 8192 tokens."
            if api == "messages":
                message = "prompt is too long: 208000 tokens > 200000 maximum"
            return Fail(400, message, "invalid_request_error")
        with self.lock:
            reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        return reply(request) if callable(reply) else reply


def chat_rules(body, headers):
    assert body["model"] and body["messages"]
    assert body.get("stream") or "stream_options" not in body, "stream_options needs stream"
    for tool in body.get("tools", ()):
        assert tool["type"] != "function" or NAME.fullmatch(tool["function"]["name"])
    unanswered, seen = set(), set()
    for message in body["messages"]:
        if message["role"] == "tool":
            unanswered.remove(message["tool_call_id"])
            assert isinstance(message["content"], str | list)
            continue
        assert not unanswered, "tool_calls must be followed by a tool message for each id"
        assert message.get("tool_calls") != [], "tool_calls must not be an empty array"
        assert message.get("content") is not None or message.get("tool_calls")
        for made in message.get("tool_calls") or ():
            assert made["id"] and made["id"] not in seen, "tool call ids must be unique"
            assert NAME.fullmatch(made["function"]["name"])
            assert isinstance(json.loads(made["function"]["arguments"]), dict)
            unanswered.add(made["id"])
            seen.add(made["id"])
    assert not unanswered


def messages_rules(body, headers):
    assert body["model"] and body["max_tokens"] > 0 and headers["anthropic-version"]
    assert json.dumps(body).count('"cache_control": {') <= 4, "at most 4 cache breakpoints"
    for tool in body.get("tools", ()):
        assert tool.get("type", "custom") != "custom" or tool["input_schema"]["type"] == "object"
    turns = [message for message in body["messages"] if message["role"] != "system"]
    assert turns[0]["role"] == turns[-1]["role"] == "user"
    unanswered, seen = [], set()
    for message in turns:
        assert message["content"], "messages must have non-empty content"
        blocks = message["content"]
        blocks = [{"type": "text", "text": blocks}] if isinstance(blocks, str) else blocks
        answers = [block.get("tool_use_id") for block in blocks[: len(unanswered)]]
        assert set(answers) == set(unanswered), "tool_result blocks must come immediately after"
        rest, unanswered = blocks[len(unanswered) :], []
        for block in rest:
            assert block["type"] != "tool_result", "unexpected tool_use_id"
            assert block["type"] != "text" or block["text"].strip(), "text must not be blank"
            assert block["type"] != "thinking" or block["signature"] == wire.SIGNATURE
            if block["type"] == "tool_use":
                assert NAME.fullmatch(block["id"]) and block["id"] not in seen
                assert block["name"] and isinstance(block["input"], dict)
                unanswered.append(block["id"])
                seen.add(block["id"])


def responses_rules(body, headers):
    assert body["model"] and body["input"]
    items = body["input"] if isinstance(body["input"], list) else []
    made = {item["call_id"] for item in items if item.get("type", "").endswith("_call")}
    answered = {item["call_id"] for item in items if item.get("type", "").endswith("_call_output")}
    assert made == answered, "every call needs its output"


RULES = {"completions": chat_rules, "messages": messages_rules, "responses": responses_rules}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            self.close_connection = True

    def do_POST(self):
        provider = self.server.provider
        data = self.rfile.read(int(self.headers["content-length"]))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.path, headers, json.loads(data))
        with provider.lock:
            provider.requests.append(request)
            number = len(provider.requests)
        api = self.path.partition("?")[0].rpartition("/")[2]
        if api in ("count_tokens", "input_tokens"):
            self.send_json(200, {"input_tokens": len(data) // 4}, {})
            return
        reply = provider.answer(api, request)
        if isinstance(reply, Fail):
            error = {"type": reply.type, "message": reply.message}
            self.send_json(
                reply.status, reply.body or {"type": "error", "error": error}, reply.headers
            )
            return
        whole, events = provider.render(api, reply, request.body, number)
        if reply.mishap in ("silent", "trickle", "babble"):
            self.never_finish(reply.mishap, request.body.get("stream"), events)
        elif request.body.get("stream") and provider.streams:
            self.send_stream(events, reply.mishap, wire.STREAM_ERRORS[api])
        else:
            self.send_json(200, whole, {})

    def do_GET(self):
        models = self.server.provider.models
        self.send_json(200 if models and self.path == "/v1/models" else 404, {"data": models}, {})

    def never_finish(self, how, stream, events):
        self.close_connection = True
        closing = self.server.provider.closing
        if how == "silent":
            closing.wait()
            return
        kind = "text/event-stream" if stream else "application/json"
        self.start(200, kind, {"transfer-encoding": "chunked"})
        if how == "babble":
            has_text = [wire.BABBLE in str(event) and "delta" in str(event) for event in events]
            *opening, delta = events[: has_text.index(True) + 1]
            self.send_chunk("".join(f"data: {json.dumps(event)}\n\n" for event in opening))
        while not closing.wait(0.05):
            self.send_chunk(f"data: {json.dumps(delta)}\n\n" if how == "babble" else " ")

    def send_json(self, status, body, headers):
        data = json.dumps(body).encode()
        self.start(status, "application/json", {"content-length": len(data), **headers})
        self.wfile.write(data)

    def send_stream(self, events, mishap, error):
        self.start(200, "text/event-stream; charset=utf-8", {"transfer-encoding": "chunked"})
        if mishap:
            events = events[: len(events) // 2] + [error] * (mishap == "error")
        for event in events:
            named = f"event: {event['type']}\n" if "type" in event else ""
            self.send_chunk(f"{named}data: {event if event == '[DONE]' else json.dumps(event)}\n\n")
        while mishap == "stall" and not self.server.provider.closing.wait(0.05):
            self.send_chunk(": still thinking\n\n")
        if mishap in ("drop", "stall"):
            self.close_connection = True
        else:
            self.send_chunk("")

    def send_chunk(self, text):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(text), text.encode()))

    def start(self, status, content_type, headers):
        self.send_response(status)
        for name, value in {"content-type": content_type, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
