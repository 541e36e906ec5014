"""MCP Apps: the pages that a host shows for tools' results, and what those pages are given."""
