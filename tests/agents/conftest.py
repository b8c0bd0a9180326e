import os

import pytest

from harness.agents.wire import faults, probe
from tests.agents.provider import KEY


@pytest.fixture(autouse=True)
def made_up_keys(monkeypatch):
    """No test can reach a real provider, whatever the developer's shell holds."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setattr(faults, "FIRST_WAIT_S", 0.001)


@pytest.fixture
def short_probe(monkeypatch):
    """For a provider that never answers, so that no test depends on how fast one does."""
    monkeypatch.setattr(probe, "HURRIED_S", 0.2)
    monkeypatch.setattr(probe, "ANSWER_S", 0.2)


@pytest.fixture(params=["openai", "anthropic"])
def maker(request):
    return request.param
