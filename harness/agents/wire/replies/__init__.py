"""A model's reply in each API, put together from the events of a stream or from a whole body."""

from harness.agents.wire.replies.base import Reply
from harness.agents.wire.replies.chat import ChatReply
from harness.agents.wire.replies.messages import MessagesReply
from harness.agents.wire.replies.responses import ResponsesReply

__all__ = ["ChatReply", "MessagesReply", "Reply", "ResponsesReply"]
