"""A project whose names, choices and help texts are the hardest on a code generator."""

from django.urls import include, path
from drf_spectacular.utils import PolymorphicProxySerializer, extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.viewsets import ViewSet

from kizuna_tools import Toolset, expose, tool
from kizuna_tools.streams import ToolStreamView
from tests.project import urls
from tests.project.streams import DeltaSerializer, ScriptSerializer

BREAKOUT = 'Ends */ escaped() /* here\n"""\r// \u2028 escaped() \\u000a ${x} \\(x) {{ x }} /* and opens'
NAMES = [
    *("class", "self", "Self", "default", "in", "is", "fun", "val", "var", "let", "object", "when", "init"),
    *("type", "Type", "protocol", "null", "true", "json", "value", "extras", "hashCode", "toString", "copy"),
    *(
        "description",
        "constructor",
        "component1",
        "kebab-name",
        "dotted.name",
        "1st",
        "a_b",
        "aB",
        "_",
        "isOn",
    ),
]
CHOICES = [
    "",
    "a-b",
    "a b",
    "A_B",
    "1",
    "null",
    "default",
    "$x",
    'say "hi"',
    "back\\slash",
    "é",
    "line\nbreak",
]

NamesSerializer = type(
    "NamesSerializer",
    (serializers.Serializer,),
    {name: serializers.CharField(source=f"f{n}", help_text=BREAKOUT) for n, name in enumerate(NAMES)},
)


class CatSerializer(serializers.Serializer):
    name = serializers.CharField()


class DogSerializer(CatSerializer):
    tricks = serializers.IntegerField()


@extend_schema_field(PolymorphicProxySerializer("Pet", [CatSerializer, DogSerializer], None))
class PetField(serializers.Field):
    pass


class TreeSerializer(serializers.Serializer):
    label = serializers.CharField()

    def get_fields(self):
        return {**super().get_fields(), "child": TreeSerializer(required=False, allow_null=True)}


class OddSerializer(serializers.Serializer):
    names = NamesSerializer()
    choices = serializers.ListField(child=serializers.ChoiceField(CHOICES))
    level = serializers.ChoiceField([-1, 0, 1])
    nullable = serializers.IntegerField(allow_null=True)
    optional = serializers.BooleanField(required=False)
    absent = serializers.CharField(required=False, allow_null=True)
    emptied = serializers.CharField(required=False, allow_null=True)
    price = serializers.DecimalField(8, 2)
    grid = serializers.ListField(child=serializers.ListField(child=serializers.FloatField(allow_null=True)))
    counts = serializers.DictField(child=serializers.IntegerField())
    anything = serializers.JSONField()
    pets = serializers.ListField(child=PetField())
    tree = TreeSerializer()


SAMPLE = {
    "names": {name: name for name in NAMES},
    "choices": CHOICES,
    "level": -1,
    "nullable": None,
    "emptied": None,
    "price": "9.25",
    "grid": [[1.5, None], []],
    "counts": {"a b": 1},
    "anything": {"x": [1, "two", None]},
    "pets": [{"name": "Tom"}, {"name": "Rex", "tricks": 2}],
    "tree": {"label": "root", "child": {"label": "leaf", "child": None}},
}


@expose(
    create=tool(key="odd.class", description=BREAKOUT),
    list=tool(key="unknown"),
    update=tool(key="1st.tool"),
)
class OddViewSet(ViewSet):
    @extend_schema(request=OddSerializer, responses=OddSerializer)
    def create(self, request): ...

    @extend_schema(responses=CatSerializer(many=True))
    def list(self, request): ...

    @extend_schema(request=CatSerializer, responses=None)
    def update(self, request): ...


class OddView(ToolStreamView):
    toolset = Toolset("notes")
    serializer_class = ScriptSerializer
    events = {"delta": DeltaSerializer, "class": CatSerializer, "two-words": None}

    def get_toolset(self):
        return Toolset("odd", "unknown", "1st", "notes")


urlpatterns = [
    path("api/", include(urls.router.urls)),
    path("odd/", OddViewSet.as_view({"post": "create", "get": "list", "put": "update"})),
    path("stream/", OddView.as_view(), name="odd"),
]
