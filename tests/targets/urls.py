from django.conf.urls.i18n import i18n_patterns
from django.urls import include, path, re_path
from rest_framework.decorators import action, api_view, permission_classes
from rest_framework.permissions import IsAuthenticated
from rest_framework.response import Response
from rest_framework.routers import DefaultRouter
from rest_framework.viewsets import ViewSet

from kizuna_tools import ActionRequired, AppTarget, Button, ToolResponse, tool_context


def seen(request, view, **params):
    context = tool_context(request)
    return Response(
        {
            "view": view,
            "params": params,
            "user": request.user.username,
            "query": request.query_params.dict(),
            "data": request.data,
            "header": request.headers.get("X-Sample"),
            "callId": context and context.call_id,
        }
    )


class Folders(ViewSet):
    permission_classes = [IsAuthenticated]

    def retrieve(self, request, pk):
        return seen(request, "retrieve", pk=pk)

    def update(self, request, pk):
        return seen(request, "update", pk=pk)

    @action(detail=False)
    def tree(self, request):
        return seen(request, "tree")

    @action(detail=True)
    def purge(self, request, pk):
        return seen(request, "purge", pk=pk)


def named(name):
    return api_view(["GET"])(lambda request, *args, **params: seen(request, name, **params))


@api_view(["POST"])
@permission_classes([IsAuthenticated])
def rich(request):
    return ToolResponse(content=request.data, markdown=f"**{request.data['text']}**")


@api_view(["POST"])
@permission_classes([IsAuthenticated])
def card(request):
    text = request.data["text"]
    target = AppTarget(path="/rich/", body="${input}")
    return ActionRequired(text, text, [Button("go", text, input={"text": text}, target=target)])


router = DefaultRouter()
router.register("folders", Folders, basename="folders")

urlpatterns = [
    path("api/", include(router.urls)),
    path("rich/", rich, name="rich"),
    path("card/", card),
    path("by/<int:id>/<str:part>/", named("by id")),
    path("by/<slug:slug>/<str:part>/", named("by slug")),
    re_path(r"^old/([\w()]+)/$", named("old")),
    *i18n_patterns(path("page/<int:id>/", named("page"), name="page")),
]
