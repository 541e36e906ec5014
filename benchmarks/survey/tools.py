from collections import defaultdict

from django.urls import get_resolver

from kizuna_tools import expose
from kizuna_tools.catalog.names import snake_case
from kizuna_tools.catalog.routing import routes_in, template_of

paths = defaultdict(set)
for route in routes_in(get_resolver().url_patterns):
    paths[route.view].add(template_of(route))

for view, found in paths.items():
    package = view.__module__.partition(".")[0]
    if package in ("kizuna_tools", "drf_spectacular", "rest_framework"):
        continue
    group = f"{package}_{snake_case(view.__name__).removesuffix('_view_set')}"
    # A view that is routed in several places is a group of tools for each.
    places = sorted(path for path in found if not any(map(path.startswith, found - {path})))
    if len(places) > 1 and len({place.rstrip("/").rpartition("/")[2] for place in places}) == 1:
        for number, place in enumerate(places, 1):
            expose(group=f"{group}_{number}", route=place)(view)
    else:
        expose(group=group)(view)
