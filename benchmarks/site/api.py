"""The API that we and the peers all serve."""

from django.conf import settings
from rest_framework import permissions, routers, serializers, viewsets

from benchmarks.site.models import Task


class TaskSerializer(serializers.ModelSerializer):
    class Meta:
        model = Task
        fields = ["id", "title", "notes", "priority", "done", "created"]


class TaskViewSet(viewsets.ModelViewSet):
    queryset = Task.objects.order_by("pk")
    serializer_class = TaskSerializer
    permission_classes = [permissions.IsAuthenticated]
    http_method_names = ["get", "post", "put", "patch", "delete"]

    def get_queryset(self):
        return self.queryset.filter(owner=self.request.user.pk)


def routers_with(opt_in):
    """One for the tasks, and one for enough copies of their six actions to make `MORE_TOOLS`."""
    tasks, copies = routers.SimpleRouter(), routers.SimpleRouter()
    tasks.register("tasks", opt_in(TaskViewSet, "tasks"), basename="tasks")
    for name in (f"copy{number}" for number in range(settings.MORE_TOOLS // 6)):
        copies.register(name, opt_in(type(name, (TaskViewSet,), {}), name), basename=name)
    return tasks, copies
