"""The three APIs that models are called through."""

from dataclasses import dataclass

from harness.agents.wire.endpoint import Endpoint
from harness.agents.wire.replies import ChatReply, MessagesReply, Reply, ResponsesReply


@dataclass(frozen=True)
class Api:
    name: str
    provider: str
    path: str
    """Under the provider's base URL."""
    reply_type: type[Reply]
    conversation_field: str
    output_limit_field: str
    effort_field: tuple[str, ...]
    """A field's name, or the names that lead to one in a nested object."""

    def output_limit(self, endpoint: Endpoint) -> str:
        """OpenAI's models refuse Chat's old name for it, and Ollama ignores the new one."""
        renamed = self is CHAT and endpoint.is_openai_model
        return "max_completion_tokens" if renamed else self.output_limit_field


CHAT = Api(
    name="chat",
    provider="openai",
    path="/chat/completions",
    reply_type=ChatReply,
    conversation_field="messages",
    output_limit_field="max_tokens",
    effort_field=("reasoning_effort",),
)
RESPONSES = Api(
    name="responses",
    provider="openai",
    path="/responses",
    reply_type=ResponsesReply,
    conversation_field="input",
    output_limit_field="max_output_tokens",
    effort_field=("reasoning", "effort"),
)
MESSAGES = Api(
    name="messages",
    provider="anthropic",
    path="/v1/messages",
    reply_type=MessagesReply,
    conversation_field="messages",
    output_limit_field="max_tokens",
    effort_field=("output_config", "effort"),
)
APIS = (CHAT, RESPONSES, MESSAGES)


def usual_api(endpoint: Endpoint) -> Api:
    """The API that suits the model, to go by its name."""
    if endpoint.provider == "anthropic":
        return MESSAGES
    return RESPONSES if endpoint.is_openai_model else CHAT
