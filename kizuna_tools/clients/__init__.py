"""Generate typed clients from the OpenAPI description of a project's streams and tools."""
