"""System checks of the MCP endpoints that a project routes. `docs/checks.md` lists them."""

from collections.abc import Iterator
from typing import Any

from django.conf import settings
from django.core import checks
from django.urls import NoReverseMatch, is_valid_path, reverse
from rest_framework.authentication import SessionAuthentication

from kizuna_tools.catalog.names import listing
from kizuna_tools.catalog.registry import get_catalog
from kizuna_tools.catalog.routing import template_of
from kizuna_tools.mcp.authentication import METADATA_PATH, takes_oauth
from kizuna_tools.values.context import EntryPoint


def check_endpoints() -> list[checks.CheckMessage]:
    if not getattr(settings, "ROOT_URLCONF", None):
        return []
    routes = [route for route in get_catalog().routes if getattr(route.view, "door", None) is EntryPoint.MCP]
    endpoints = {template_of(route).rstrip("/") or "/": route.instantiate() for route in routes}
    found = [message for path, view in endpoints.items() for message in _endpoint(path, view)]
    if any(takes_oauth(view.get_authenticators()) for view in endpoints.values()):
        found += _toolkit()
    return found


def _endpoint(path: str, view: Any) -> Iterator[checks.CheckMessage]:
    tools, authenticators = view.toolset.tools, view.get_authenticators()
    gated = [tool.key for tool in tools if tool.options.needs_approval]
    if gated and not _has_approval_page():
        yield checks.Warning(
            f"Most MCP clients cannot get approval for {listing(gated)}: there is no approval page.",
            hint='Add path("tools/", include("kizuna_tools.urls")) to the URLconf.',
            obj=path,
            id="kizuna_tools.W701",
        )
    if authenticators and all(type(each) is SessionAuthentication for each in authenticators):
        yield checks.Warning(
            "This MCP endpoint takes only sessions, which an MCP client does not have.",
            hint="Add token or OAuth authentication to DRF's DEFAULT_AUTHENTICATION_CLASSES.",
            obj=path,
            id="kizuna_tools.W702",
        )
    if takes_oauth(authenticators) and (deaf := [tool.key for tool in tools if _refuses_oauth(tool)]):
        yield checks.Warning(
            f"This MCP endpoint takes OAuth tokens, and the views of {listing(deaf)} do not.",
            hint="Add OAuth2Authentication to those views, or leave them out of the toolset.",
            obj=path,
            id="kizuna_tools.W703",
        )


def _has_approval_page() -> bool:
    try:
        return bool(reverse("kizuna_tools:approvals"))
    except NoReverseMatch:
        return False


def _refuses_oauth(tool: Any) -> bool:
    classes = tool.route.instantiate().authentication_classes
    return bool(classes) and not takes_oauth(each() for each in classes)


def _toolkit() -> Iterator[checks.CheckMessage]:
    from oauth2_provider.dcr import AllowAllDCRPermission
    from oauth2_provider.oauth2_validators import validate_resource_as_url_prefix
    from oauth2_provider.settings import oauth2_settings as toolkit

    from kizuna_tools.mcp.oauth import Validator

    if not is_valid_path(f"/{METADATA_PATH}/mcp"):
        yield checks.Warning(
            f"MCP clients cannot find out how to sign in with OAuth: /{METADATA_PATH}/ is not routed.",
            hint='Add path("", include("kizuna_tools.mcp.oauth.urls")) to the root URLconf.',
            id="kizuna_tools.W704",
        )
    elif toolkit.RESOURCE_SERVER_TOKEN_RESOURCE_VALIDATOR in (None, validate_resource_as_url_prefix):
        yield checks.Error(
            "A token for the MCP endpoint would either fail in every tool call or open the whole REST API.",
            hint='Set OAUTH2_PROVIDER["RESOURCE_SERVER_TOKEN_RESOURCE_VALIDATOR"] to '
            '"kizuna_tools.mcp.oauth.validate_resource".',
            id="kizuna_tools.E705",
        )
    is_open = toolkit.DCR_ENABLED and AllowAllDCRPermission in toolkit.DCR_REGISTRATION_PERMISSION_CLASSES
    if (is_open or toolkit.CIMD_ENABLED) and not issubclass(toolkit.OAUTH2_VALIDATOR_CLASS, Validator):
        yield checks.Error(
            "Anyone can register an OAuth client, and nothing keeps its tokens off the REST API.",
            hint='Set OAUTH2_PROVIDER["OAUTH2_VALIDATOR_CLASS"] to "kizuna_tools.mcp.oauth.Validator" '
            "or a subclass of it.",
            id="kizuna_tools.E706",
        )
