"""The toolkit's routes that MCP clients need. Include them at the root, where clients look for metadata."""

from django.urls import include, path
from oauth2_provider import urls as toolkit
from oauth2_provider import views

from kizuna_tools.mcp.oauth.views import (
    ConnectionsView,
    ConsentView,
    RegistrationManagementView,
    RegistrationView,
    ResourceMetadataView,
    RevokeTokenView,
    TokenDeleteView,
)

# The toolkit reverses its routes in this namespace.
app_name = "oauth2_provider"

_flow = [
    path("authorize/", ConsentView.as_view(), name="authorize"),
    path("token/", views.TokenView.as_view(), name="token"),
    path("revoke_token/", RevokeTokenView.as_view(), name="revoke-token"),
    path("register/", RegistrationView.as_view(), name="dcr-register"),
    path("register/<str:client_id>/", RegistrationManagementView.as_view(), name="dcr-register-management"),
    path("authorized_tokens/", ConnectionsView.as_view(), name="authorized-token-list"),
    path("authorized_tokens/<slug:pk>/delete/", TokenDeleteView.as_view(), name="authorized-token-delete"),
]

urlpatterns = [
    path(".well-known/oauth-protected-resource/<path:resource_path>", ResourceMetadataView.as_view()),
    *toolkit.metadata_urlpatterns,
    path("oauth/", include(_flow)),
]
