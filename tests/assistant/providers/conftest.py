import os

import pytest


@pytest.fixture(autouse=True)
def no_real_provider(monkeypatch):
    """Every client here gets a sample key and a local address, whatever the developer's shell has."""
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "AWS_", "CLOUD_ML_", "GEMINI_", "GOOGLE_", "OLLAMA_", "OPENAI_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
