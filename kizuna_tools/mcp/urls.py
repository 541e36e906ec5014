from django.urls import path

from kizuna_tools.mcp.views import MCPView

app_name = "kizuna_tools_mcp"

_view = MCPView.as_view()

# Both spellings, since a POST does not survive the redirect that would add the slash.
urlpatterns = [path("mcp", _view, name="endpoint"), path("mcp/", _view)]
