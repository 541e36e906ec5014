"""Views to ask about, and short ways to read the card that comes back."""

from django.contrib.auth import get_user_model
from rest_framework import serializers, viewsets
from rest_framework.permissions import IsAuthenticated

from tests.shop import api
from tests.support.forms import ADMIN, Visitor

User = get_user_model()


def serializer(model, fields, **declared):
    meta = type("Meta", (), {"model": model, "fields": fields.split()})
    return type(f"{model.__name__}Serializer", (serializers.ModelSerializer,), {"Meta": meta, **declared})


def viewset(of, base=viewsets.ModelViewSet, **members):
    defaults = {"queryset": of.Meta.model.objects.all(), "permission_classes": [IsAuthenticated]}
    return type("Things", (base,), {"serializer_class": of, **defaults, **members})


def products(**members):
    return viewset(api.ProductSerializer, **members)


def own(self):
    return self.queryset.filter(owner=self.request.user)


def ask(person, action, target=None, body=None, headers=None, **params):
    params = {**params, **({"id": target.pk} if target else {})}
    input = {"params": params, **({} if body is None else {"body": body})}
    response = person.api.post(f"/tools/run/it.{action}/", input, headers=headers)
    assert response.status_code == 202, response.content
    return response.json()


def lines(call, part="fields"):
    return [tuple(filter(None, line.values())) for line in call["preview"].get(part, ())]


def opened(person, call, **headers):
    return person.api.get(f"/tools/calls/{call['recordId']}/", headers=headers).json()


def everything_shown(person, call):
    User.objects.filter(pk=person.pk).update(is_staff=True)
    browser, id = Visitor(person), call["recordId"]
    urls = ["/tools/calls/", f"/tools/calls/{id}/", "/tools/approvals/", f"/tools/approvals/{id}/"]
    urls += [f"{ADMIN}approval/?show=all", f"{ADMIN}approval/{id}/change/", f"{ADMIN}toolcall/{id}/change/"]
    responses = [browser.get(url, headers={"Accept": "application/json, */*"}) for url in urls]
    assert all(id in response.text or id in url for url, response in zip(urls, responses, strict=True))
    assert {response.status_code for response in responses} == {200}
    return "".join(response.text for response in responses)
