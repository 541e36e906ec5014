"""The URLconf for django-rest-framework-mcp."""

from django.urls import include, path
from djangorestframework_mcp.decorators import mcp_viewset

from benchmarks.site import api

tasks, _ = api.routers_with(lambda view, name: mcp_viewset(basename=name)(view))

urlpatterns = [path("api/", include(tasks.urls)), path("mcp/", include("djangorestframework_mcp.urls"))]
