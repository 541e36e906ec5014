"""What drf-spectacular says about a stream."""

from kizuna_tools.streams.openapi.schema import StreamSchema

__all__ = ["StreamSchema"]
