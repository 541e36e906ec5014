from tests.support.calls import run


def test_content_is_recorded_only_when_asked_for_and_without_secrets(alice, exporter, monkeypatch):
    body = {"name": "quarterly", "password": "sample-password"}
    run(alice.api, "jobs.plain", body)
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    run(alice.api, "jobs.plain", body)
    plain, full = (span.to_json() for span in exporter.get_finished_spans())
    assert ("quarterly" in plain, "quarterly" in full, "sample-password" in full) == (False, True, False)
