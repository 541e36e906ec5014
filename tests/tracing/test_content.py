import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.support.calls import run


@pytest.fixture
def exporter(monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    # The global provider can be set only once in a process.
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return exporter


def test_content_is_recorded_only_when_asked_for_and_without_secrets(alice, exporter, monkeypatch):
    body = {"name": "quarterly", "password": "sample-password"}
    run(alice.api, "jobs.plain", body)
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    run(alice.api, "jobs.plain", body)
    plain, full = (span.to_json() for span in exporter.get_finished_spans())
    assert ("quarterly" in plain, "quarterly" in full, "sample-password" in full) == (False, True, False)
