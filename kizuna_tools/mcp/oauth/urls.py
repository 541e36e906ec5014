"""The toolkit's routes that an MCP client needs. Include them at the root, where clients look for metadata."""

from django.urls import include, path
from oauth2_provider import urls as toolkit

# The toolkit reverses its routes in this namespace.
app_name = "oauth2_provider"

_revoking = [route for route in toolkit.management_urlpatterns if route.name.startswith("authorized-token")]

urlpatterns = [
    *toolkit.metadata_urlpatterns,
    path("oauth/", include([*toolkit.base_urlpatterns, *toolkit.dcr_urlpatterns, *_revoking])),
]
