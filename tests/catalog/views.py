"""Small views for tests of the catalog, and short ways to ask about their tools."""

import json

from django.core import checks
from django.db import transaction
from django.urls import include, path
from drf_spectacular.utils import extend_schema
from jsonschema import Draft202012Validator
from rest_framework import serializers
from rest_framework.response import Response
from rest_framework.routers import SimpleRouter
from rest_framework.views import APIView

from kizuna_tools import Toolset
from kizuna_tools.testing import call_tool, request_from
from tests.shop import api
from tests.shop.models import Product, Review
from tests.support.declared import expose_ungated
from tests.support.schemas import faults_in


def routed(viewset, basename="things", prefix="", router=SimpleRouter):
    urls = router()
    urls.register(basename, viewset, basename=basename)
    return path(prefix, include(urls.urls))


def taking(serializer, *, options=None, **attributes):
    """The route of the tool `echo`, which answers with what this serializer makes of the body."""

    @expose_ungated(key="echo", **(options or {}))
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

    @expose_ungated(key="ask", **options)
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


def products(serializer=api.ProductSerializer, /, *bases, **attributes):
    """A viewset of its own, which a test may expose_ungated."""
    return type("Products", (*bases, api.ProductViewSet), {"serializer_class": serializer, **attributes})


def product_serializer(*bases, only=api.ProductSerializer.Meta.fields, **attributes):
    declared = [name for name, each in attributes.items() if isinstance(each, serializers.Field)]
    meta = type("Meta", (), {"model": Product, "fields": list(dict.fromkeys([*only, *declared]))})
    return type("ProductSerializer", (*bases, serializers.ModelSerializer), {"Meta": meta, **attributes})


def as_over_http(user, key, input, request, *, status, content_type="application/json"):
    """The result of a call, which must match the request's in status, body and database."""

    def rows():
        return [list(model.objects.values()) for model in (Product, Review)]

    method, address = request.split(" ")
    body = json.dumps(input["body"]) if "body" in input else ""
    with transaction.atomic():
        direct = user.api.generic(method, address, body, content_type, headers=input.get("headers"))
        expected = direct.status_code, json.loads(direct.content or "null"), rows()
        transaction.set_rollback(True)
    assert direct.status_code == status, expected
    result = call_tool(key, input, headers={"Authorization": f"Token {user.token}"}, user=user)
    assert (result.status, result.body, rows()) == expected
    return result
