import os

from django.core.asgi import get_asgi_application

from kizuna_tools.streams import with_tool_streams

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "demo_project.settings")

application = with_tool_streams(get_asgi_application())
