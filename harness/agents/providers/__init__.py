"""The loop's history as a request, in each API."""

from harness.agents.providers.base import Provider
from harness.agents.providers.chat import ChatProvider
from harness.agents.providers.messages import MessagesProvider
from harness.agents.providers.responses import ResponsesProvider
from harness.agents.settings import ModelSettings
from harness.agents.wire.apis import usual_api
from harness.agents.wire.endpoint import Endpoint

__all__ = ["ChatProvider", "Provider", "ResponsesProvider", "provider_type"]


def provider_type(endpoint: Endpoint, settings: ModelSettings) -> type[Provider]:
    by_api = {kind.api.name: kind for kind in (ChatProvider, MessagesProvider, ResponsesProvider)}
    return by_api[settings.api or usual_api(endpoint).name]
