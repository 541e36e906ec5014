"""Small views for tests of the catalog, and short ways to ask about their tools."""

from django.core import checks
from django.urls import include, path
from drf_spectacular.utils import extend_schema
from jsonschema import Draft202012Validator
from rest_framework.response import Response
from rest_framework.routers import SimpleRouter
from rest_framework.views import APIView

from kizuna_tools import Toolset, expose
from kizuna_tools.management.signing_in import request_from
from tests.support.schemas import faults_in


def routed(viewset, basename="things", prefix="", router=SimpleRouter):
    urls = router()
    urls.register(basename, viewset, basename=basename)
    return path(prefix, include(urls.urls))


def taking(serializer, *, options=None, **attributes):
    """The route of the tool `echo`, which answers with what this serializer makes of the body."""

    @expose(key="echo", **(options or {}))
    class Echo(APIView):
        @extend_schema(request=serializer)
        def post(self, request):
            if not isinstance(serializer, type):
                return Response(request.data)
            read = serializer(data=request.data)
            read.is_valid(raise_exception=True)
            return Response(read.validated_data)

    return path("echo/", Echo.as_view(**attributes))


def asking(*parameters, pattern="ask/", make=path, **options):
    """The route of the tool `ask`, which answers with its path's values and its query."""

    @expose(key="ask", **options)
    class Ask(APIView):
        @extend_schema(parameters=list(parameters))
        def get(self, request, **kwargs):
            return Response({"path": kwargs, "query": dict(request._request.GET.lists())})

    return make(pattern, Ask.as_view())


def definitions(user=None, *selectors, **options):
    """The definitions by key, which must all be ones that vendors accept."""
    request = request_from(user, {"Authorization": f"Token {user.token}"} if user else {})
    found = Toolset(*selectors or "*", **options).bind(request).definitions
    assert [fault for each in found for fault in faults_in(each)] == []
    return {each.key: each for each in found}


def body_schema(key="echo", user=None):
    return definitions(user)[key].input_schema["properties"]["body"]


def accepts(schema, value):
    return Draft202012Validator(schema).is_valid(value)


def findings(**options):
    """What the system checks say, by id. Toolsets of other tests' URLconfs are left out."""
    messages = checks.run_checks(tags=["kizuna_tools"], **options)
    return {
        each.id.removeprefix("kizuna_tools."): f"{each.msg} {each.hint}"
        for each in messages
        if each.id != "kizuna_tools.W001"
    }
