from django.contrib.staticfiles.handlers import ASGIStaticFilesHandler
from django.core.asgi import get_asgi_application

from kizuna_tools.streams import with_tool_streams

application = with_tool_streams(ASGIStaticFilesHandler(get_asgi_application()))
