"""Claude Code, Codex and Gemini CLI as MCP clients, with a scripted model on loopback."""
