from collections import defaultdict

from django.urls import get_resolver

from kizuna_tools import expose
from kizuna_tools.catalog.names import snake_case
from kizuna_tools.catalog.routes import routes_in, template_of

paths = defaultdict(set)
for route in routes_in(get_resolver().url_patterns):
    paths[route.view].add(template_of(route))

groups = defaultdict(list)
for view, found in paths.items():
    package = view.__module__.partition(".")[0]
    if package not in ("kizuna_tools", "drf_spectacular", "rest_framework"):
        places = sorted(path for path in found if not any(map(path.startswith, found - {path})))
        is_repeated = len(places) > 1 and len({place.rstrip("/").rpartition("/")[2] for place in places}) == 1
        group = f"{package}_{snake_case(view.__name__).removesuffix('_view_set')}"
        groups[group] += [(view, {"route": place}) for place in places] if is_repeated else [(view, {})]

# Views that share a name, and a view that is routed in several places, get numbered groups.
for group, members in groups.items():
    for number, (view, options) in enumerate(members, 1):
        expose(group=f"{group}_{number}" if len(members) > 1 else group, **options)(view)
