"""Where the demo is served, for code that has no request to ask. A real project has a setting for this."""

import os


def own_origin() -> str:
    return os.environ.get("DEMO_ORIGIN", "http://127.0.0.1:8000")


def announce(origin: str) -> None:
    """Tell this process and those that it starts."""
    os.environ["DEMO_ORIGIN"] = origin
