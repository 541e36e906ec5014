from django.urls import URLResolver, get_resolver
from rest_framework.views import APIView

from kizuna_tools import expose
from kizuna_tools.catalog.names import snake_case


def views_in(entries):
    for entry in entries:
        if isinstance(entry, URLResolver):
            yield from views_in(entry.url_patterns)
        elif issubclass(view := getattr(entry.callback, "cls", object), APIView):
            yield view


for view in dict.fromkeys(views_in(get_resolver().url_patterns)):
    package = view.__module__.partition(".")[0]
    if package not in ("kizuna_tools", "drf_spectacular"):
        expose(group=f"{package}_{snake_case(view.__name__).removesuffix('_view_set')}")(view)
