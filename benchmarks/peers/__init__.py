"""Other ways to serve a DRF API over MCP. Each runs in an environment of its own."""
