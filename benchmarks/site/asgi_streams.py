"""The `asgi.py` of the manual."""

from django.core.asgi import get_asgi_application

from kizuna_tools.streams import with_tool_streams

application = with_tool_streams(get_asgi_application())
