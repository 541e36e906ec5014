"""The toolkit's routes that MCP clients need. Include them at the root, where clients look for metadata."""

from django.urls import include, path
from oauth2_provider import urls as toolkit
from oauth2_provider import views

from kizuna_tools.mcp.oauth.consent import ConsentView

# The toolkit reverses its routes in this namespace.
app_name = "oauth2_provider"

_flow = [
    path("authorize/", ConsentView.as_view(), name="authorize"),
    path("token/", views.TokenView.as_view(), name="token"),
    path("revoke_token/", views.RevokeTokenView.as_view(), name="revoke-token"),
    *toolkit.dcr_urlpatterns,
    *(route for route in toolkit.management_urlpatterns if route.name.startswith("authorized-token")),
]

urlpatterns = [*toolkit.metadata_urlpatterns, path("oauth/", include(_flow))]
