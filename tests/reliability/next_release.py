"""The project's URLconf after a deploy that removes the notes and changes what one job takes."""

from django.urls import include, path
from drf_spectacular.utils import extend_schema
from rest_framework.decorators import action
from rest_framework.routers import SimpleRouter

from kizuna_tools import tool
from tests.project import views


class JobViewSet(views.JobViewSet):
    @tool(needs_approval=True)
    @extend_schema(request=views.NoteSerializer, responses=dict)
    @action(detail=False, methods=["post"])
    def secret(self, request):
        return self.work(request)


router = SimpleRouter()
router.register("jobs", JobViewSet, basename="jobs")

urlpatterns = [path("api/", include(router.urls)), path("tools/", include("kizuna_tools.urls"))]
