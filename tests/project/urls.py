from django.contrib import admin
from django.urls import include, path
from rest_framework.routers import SimpleRouter

from kizuna_tools import Toolset
from tests.project import streams, views

router = SimpleRouter()
router.register("notes", views.NoteViewSet, basename="notes")
router.register("jobs", views.JobViewSet, basename="jobs")
router.register("open", views.OpenViewSet, basename="open")

urlpatterns = [
    path("admin/", admin.site.urls),
    path("api/", include(router.urls)),
    path("tools/", include("kizuna_tools.urls")),
    path("sync/", streams.SyncView.as_view()),
    path("async/", streams.AsyncView.as_view()),
    path("narrow/", streams.SyncView.as_view(toolset=Toolset("notes.list"))),
]
