from typing import Any
from urllib.parse import urlsplit

from oauth2_provider.views import AuthorizationView

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class ConsentView(AuthorizationView):  # type: ignore[misc]
    """A client chooses its own name, so the page also says where the access will go."""

    template_name = "kizuna_tools/mcp/consent.html"

    def get_context_data(self, **kwargs: Any) -> Any:
        target = urlsplit(kwargs.get("redirect_uri", ""))
        on_the_web = target.scheme in ("http", "https") and target.hostname not in _LOOPBACK
        # In ASCII, so that a look-alike letter shows.
        host = (target.hostname or "").encode("ascii", "backslashreplace").decode() if on_the_web else None
        return super().get_context_data(**kwargs, destination=host)
