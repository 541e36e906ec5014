"""The REST API. Each module is one feature: its serializer, its view, and how it opts in as a tool."""
