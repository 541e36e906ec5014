"""The tasks in pages of `PAGE_SIZE`, which a client cannot change, and MCP."""

from django.conf import settings
from django.urls import path
from rest_framework import pagination, routers

from benchmarks.site.api import TaskViewSet
from kizuna_tools import expose
from kizuna_tools.mcp import MCPView


class Pages(pagination.PageNumberPagination):
    page_size = settings.PAGE_SIZE


@expose("list")
class PagedTaskViewSet(TaskViewSet):
    pagination_class = Pages


router = routers.SimpleRouter()
router.register("tasks", PagedTaskViewSet, basename="tasks")
urlpatterns = [*router.urls, path("mcp/", MCPView.as_view())]
