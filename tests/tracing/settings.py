"""The test project with the OpenTelemetry SDK. Each process appends its spans to the file `TEST_SPANS`."""

import os

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from tests.project.settings import *  # noqa: F403
from tests.project.settings import MIDDLEWARE

MIDDLEWARE = ["tests.tracing.site.request_span", *MIDDLEWARE]
ROOT_URLCONF = "tests.tracing.site"

_spans = open(os.environ["TEST_SPANS"], "a")  # noqa: SIM115
_exporter = ConsoleSpanExporter(out=_spans, formatter=lambda span: span.to_json(indent=None) + "\n")
trace.set_tracer_provider(_provider := TracerProvider())
_provider.add_span_processor(SimpleSpanProcessor(_exporter))
