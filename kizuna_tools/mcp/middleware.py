"""Keep an outside issuer's token for MCP from the views that do not ask what a token is for."""

from functools import lru_cache
from typing import Any

from django.http import HttpRequest, JsonResponse
from django.urls import URLResolver, get_resolver, get_urlconf
from django.utils.deprecation import MiddlewareMixin
from rest_framework.exceptions import APIException
from rest_framework.request import Request

from kizuna_tools.catalog.routes import routes_in
from kizuna_tools.dispatch.endpoints import is_mcp_view
from kizuna_tools.dispatch.request import Route
from kizuna_tools.mcp.metadata import resource_metadata
from kizuna_tools.mcp.tokens import AudienceMixin, WrongAudience, in_call


class AudienceMiddleware(MiddlewareMixin):
    """Asks the MCP endpoints' authentication classes about each request, before its view runs."""

    def process_view(self, request: HttpRequest, view: Any, *args: Any) -> JsonResponse | None:
        if in_call() or view is resource_metadata:
            return None
        guards, own = {}, set()
        for route in _endpoints(get_resolver(get_urlconf())):
            for each in route.instantiate().get_authenticators():
                if isinstance(each, AudienceMixin):
                    guards[type(each)] = each
                    if route.callback is view:  # It refuses for itself, and says how to sign in.
                        own.add(type(each))
        for kind in guards.keys() - own:
            try:
                guards[kind].authenticate(Request(request))
            except WrongAudience as refusal:
                headers = {"WWW-Authenticate": 'Bearer error="invalid_token"'}
                return JsonResponse({"detail": refusal.detail}, status=401, headers=headers)
            except APIException:
                continue  # These credentials are of another kind, so they are for the view to judge.
        return None


@lru_cache(maxsize=8)
def _endpoints(resolver: URLResolver) -> list[Route]:
    routes = (route for route in routes_in(resolver.url_patterns) if route.method == "POST")
    return [route for route in routes if is_mcp_view(route.view)]
