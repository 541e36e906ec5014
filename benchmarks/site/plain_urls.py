"""The measured API as it would be routed by a project that does not have this package."""

from django.urls import include, path

from benchmarks.site import api

tasks, _copies = api.routers_with(lambda view, name: view)

urlpatterns = [path("api/", include(tasks.urls))]
