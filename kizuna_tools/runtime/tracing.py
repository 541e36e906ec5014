"""OpenTelemetry spans, named by the GenAI conventions. Until a project sets up an SDK, none is made."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, TypeVar

from opentelemetry import context, trace
from opentelemetry.trace import Link, Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

T = TypeVar("T")

CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
MAX_CONTENT_CHARS = 40_000

_PROVIDER_NAMES = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "google": "gcp.gemini",
    "google-cloud": "gcp.vertex_ai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}

_propagator = TraceContextTextMapPropagator()


def is_enabled() -> bool:
    """Return whether the project has set up an OpenTelemetry SDK."""
    return _tracer(trace.get_tracer_provider()) is not None


@contextmanager
def span(
    operation: str,
    subject: str,
    attributes: Mapping[str, Any],
    *,
    parent: str | None = None,
    link: str | None = None,
) -> Iterator[Span]:
    """Open a span for this block, such as `execute_tool notes_list`. None values are left out.

    `parent` and `link` come from `traceparent()`. Without a parent, it goes under the current span.
    """
    if (tracer := _tracer(trace.get_tracer_provider())) is None:
        yield trace.INVALID_SPAN
        return
    linked = trace.get_current_span(_extract(link)).get_span_context() if link else None
    with tracer.start_as_current_span(
        f"{operation} {subject}",
        _extract(parent) if parent else None,
        SpanKind.CLIENT if operation == "chat" else SpanKind.INTERNAL,
        {"gen_ai.operation.name": operation, **_given(attributes)},
        [Link(linked)] if linked and linked.is_valid else None,
        # An exception's text may quote what the person or the model wrote.
        record_exception=False,
        set_status_on_exception=False,
    ) as current:
        try:
            yield current
        except Exception as error:
            fail(current, type(error).__name__)
            raise


@contextmanager
def under(parent: object) -> Iterator[None]:
    """Put the spans of this block under a `traceparent` that a client sent, if it is a valid one."""
    remote = trace.get_current_span(_extract(parent)) if isinstance(parent, str) else trace.INVALID_SPAN
    if not remote.get_span_context().is_valid:
        yield
        return
    with trace.use_span(remote, record_exception=False, set_status_on_exception=False):
        yield


def provider_name(name: str) -> str:
    """Return a model provider's name as the conventions spell it."""
    return _PROVIDER_NAMES.get(name, name)


def describe(span: Span, attributes: Mapping[str, Any]) -> None:
    if span.is_recording():
        span.set_attributes(_given(attributes))


def fail(span: Span, kind: str) -> None:
    """Mark a span as failed. `kind` is a status, a code or a class's name, and never a message."""
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)


def add_content(span: Span, name: str, content: Callable[[], Any]) -> None:
    """Add what was said or sent, as JSON, if the project has asked for that. Hide its secrets first."""
    asked = ("true", "span_only", "span_and_event")
    if span.is_recording() and os.environ.get(CONTENT_VARIABLE, "").lower() in asked:
        span.set_attribute(name, json.dumps(content(), default=str)[:MAX_CONTENT_CHARS])


def traceparent() -> str | None:
    """Return the current span as text to store or send."""
    if not context.get_current():
        return None
    headers: dict[str, str] = {}
    _propagator.inject(headers)
    return headers.get("traceparent")


def in_current_trace(work: Callable[[], T]) -> Callable[[], T]:
    """Wrap `work` so that it stays under the current span, also on another thread."""
    if not (current := context.get_current()):
        return work

    def run() -> T:
        token = context.attach(current)
        try:
            return work()
        finally:
            context.detach(token)

    return run


@lru_cache(maxsize=1)
def _tracer(provider: trace.TracerProvider) -> trace.Tracer | None:
    is_unset = isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider)
    return None if is_unset else provider.get_tracer("kizuna_tools")


def _extract(traceparent: str) -> context.Context:
    return _propagator.extract({"traceparent": traceparent})


def _given(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}
