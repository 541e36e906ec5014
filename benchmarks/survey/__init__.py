"""An app that makes a tool of every DRF view in somebody else's project, and compares them with HTTP."""
