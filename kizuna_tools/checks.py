"""The system checks, of settings, routes, tools' options, schemas and MCP endpoints.

`docs/checks.md` lists them. `apps.py` registers `check_project` and `check_deployment`.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from django.apps import apps
from django.conf import settings
from django.contrib.auth import get_permission_codename
from django.core import checks
from django.template import TemplateDoesNotExist, TemplateSyntaxError
from django.template.loader import get_template
from django.urls import NoReverseMatch, is_valid_path, reverse
from django.utils.module_loading import import_string
from rest_framework.authentication import SessionAuthentication

from kizuna_tools.calls import builtin
from kizuna_tools.calls.permissions import write_scope
from kizuna_tools.calls.toolset import Toolset
from kizuna_tools.catalog.declarations import MARK, Exposure, Mark
from kizuna_tools.catalog.names import did_you_mean, folded, listing, snake_case
from kizuna_tools.catalog.registry import Candidate, Catalog, get_catalog, mark_of
from kizuna_tools.catalog.routes import overrides_write, template_of, view_setting
from kizuna_tools.catalog.schemas import inspection
from kizuna_tools.catalog.schemas.cache import quietly
from kizuna_tools.catalog.schemas.parameters import why_forbidden
from kizuna_tools.catalog.tools import MAX_DEFINITION_BYTES, Tool, definition_bytes
from kizuna_tools.conf import Kind, Setting, Settings, conf
from kizuna_tools.dispatch.endpoints import is_mcp_view
from kizuna_tools.mcp.metadata import METADATA_PATH, is_toolkits, takes_oauth
from kizuna_tools.mcp.tokens import NO_MIDDLEWARE, AudienceMixin
from kizuna_tools.targets.references import Reference, check_references, references_in, spelled

Messages = Iterator[checks.CheckMessage]

_KINDS = {key: each.kind for key, each in vars(Settings).items() if isinstance(each, Setting)}


def check_project() -> list[checks.CheckMessage]:
    """Run the checks that are quick enough for every management command."""
    found = list(_check_settings())
    if found or not getattr(settings, "ROOT_URLCONF", None):
        return found
    catalog = get_catalog()
    found = [
        *_check_routes(catalog),
        *_check_options(catalog),
        *_check_toolsets(catalog),
        *_check_bodies(catalog),
    ]
    # MCP's views are set up with the catalog, so it has to be sound.
    return found if any(message.is_serious() for message in found) else [*found, *_check_mcp(catalog)]


def check_deployment() -> list[checks.CheckMessage]:
    """Run the checks that build every schema, which would slow down each management command."""
    if any(_check_settings()) or not getattr(settings, "ROOT_URLCONF", None):
        return []
    return list(check_schemas(get_catalog()))


# Settings and toolsets


def _check_settings() -> Messages:
    given = getattr(settings, "KIZUNA_TOOLS", {})
    if not isinstance(given, Mapping):
        yield checks.Error(
            "KIZUNA_TOOLS is not a dict.", hint="Make it one, or remove it.", id="kizuna_tools.E002"
        )
        return
    for key, value in given.items():
        if key not in _KINDS:
            yield checks.Error(
                f"KIZUNA_TOOLS has no setting “{key}”.",
                hint=did_you_mean(str(key), _KINDS).strip() or f"The settings are: {listing(_KINDS, 100)}.",
                id="kizuna_tools.E001",
            )
        elif not _accepts(_KINDS[key], value):
            # The value stays out of the message, since ENV and COMPONENTS hold secrets.
            yield checks.Error(
                f"KIZUNA_TOOLS[“{key}”] has a value that cannot be used.",
                hint=f"It must be {_KINDS[key].wanted}.",
                id="kizuna_tools.E002",
            )


def _accepts(kind: Kind[Any], value: Any) -> bool:
    try:
        return kind.accepts(value)
    except ImportError:  # a dotted path leads nowhere
        return False


def _check_toolsets(catalog: Catalog) -> Messages:
    known = {"*", *(label for tool in catalog.tools for label in (tool.group, tool.key, tool.name))}
    toolsets = list(Toolset.instances)
    listed = () if isinstance(conf.API_TOOLSET, Toolset) else conf.API_TOOLSET
    selectors = {*listed, *(each for toolset in toolsets for each in toolset.selectors)}
    excluded = {each for toolset in toolsets for each in toolset.exclude} - builtin.TOOLS.keys()
    for selector in sorted((selectors | excluded) - known):
        verb = "excludes" if selector in excluded else "selects"
        groups = listing(sorted({tool.group for tool in catalog.tools})) or "none"
        yield checks.Warning(
            f"A toolset {verb} “{selector}”, which is no tool's group, key or name.",
            hint=did_you_mean(selector, known).strip() or f"The groups are: {groups}.",
            id="kizuna_tools.W001",
        )


# Routes


def _check_routes(catalog: Catalog) -> Messages:
    routed: dict[type, set[str]] = defaultdict(set)
    for route in catalog.routes:
        routed[route.view].add(route.action)
    yield from _check_names(catalog)
    yield from _check_actions(catalog, routed)
    yield from _check_route_choices(catalog)
    yield from _check_unrouted(catalog, routed)
    yield from _check_reversible(catalog)


def _check_names(catalog: Catalog) -> Messages:
    for name, tools in catalog.clashes.items():
        actions = {(tool.route.view, tool.route.action) for tool in tools}
        if len(actions) == 1 and len({tool.path for tool in tools}) > 1:
            hint = (
                "The view is routed more than once. Choose with route=, which takes a URL name, a namespace "
                'or the start of a path. To offer each, expose it again: expose(group="v2", route="/v2/").'
            )
        else:
            hint = "Give each its own key= or group=, or remove the repeated declaration."
        yield checks.Error(
            f"Several tools would be named “{name}”, so none is offered: {listing(map(_place, tools), 6)}.",
            hint=hint,
            id="kizuna_tools.E010",
        )


def _check_actions(catalog: Catalog, routed: dict[type, set[str]]) -> Messages:
    for exposure in catalog.entries:
        if isinstance(exposure, Exposure) and (actions := routed.get(exposure.view)):
            for action in sorted(exposure.actions.keys() - actions):
                known = f"Its actions are: {listing(sorted(actions))}."
                yield checks.Error(
                    f"expose() names “{action}”, which is not a routed action of this view.",
                    hint=f"{did_you_mean(action, actions)} {known}".strip(),
                    obj=_dotted(exposure.view),
                    id="kizuna_tools.E011",
                )


def _check_route_choices(catalog: Catalog) -> Messages:
    found: dict[tuple[Any, ...], list[Candidate]] = defaultdict(list)
    for each in catalog.candidates:
        if each.options.route:
            # An action's own choice must match that action. A whole view's may match only some of them.
            own = each.route.action if any("route" in layer for layer in each.layers[1:]) else None
            found[each.route.view, own, each.options.route].append(each)
    for (view, _, choice), candidates in found.items():
        if not any(each.is_chosen for each in candidates):
            places = dict.fromkeys(each.route.name or template_of(each.route) for each in candidates)
            yield checks.Error(
                f"route=“{choice}” matches none of this view's routes.",
                hint=f"Its routes are: {listing(places)}.",
                obj=_dotted(view),
                id="kizuna_tools.E012",
            )


def _check_unrouted(catalog: Catalog, routed: dict[type, set[str]]) -> Messages:
    reached = {
        mark.function
        for each in catalog.candidates
        for base in each.route.view.__mro__
        if (mark := mark_of(base, each.route.action))
    }
    modules = {catalog.resolver.urlconf_name, *(view.__module__ for view in routed)}
    for entry in catalog.entries:
        subject: Any
        if isinstance(entry, Exposure) and entry.view not in routed:
            subject = entry.view
        elif (
            isinstance(entry, Mark)
            and entry.function not in reached
            and getattr(entry.function, MARK) is entry
        ):
            subject = entry.function
        else:
            continue
        # Views that belong to no app, such as those of a test module, have a URLconf of their own.
        if subject.__module__ in modules or apps.get_containing_app_config(subject.__module__):
            yield checks.Warning(
                "This is declared as a tool, but no URL in ROOT_URLCONF leads to it.",
                hint=(
                    "It is offered only where it is routed. A viewset's extra method also needs @action, "
                    "expose() does not pass to subclasses, and a decorator around the view must use "
                    "functools.wraps. Ignore this if middleware chooses another URLconf that routes it."
                ),
                obj=_dotted(subject),
                id="kizuna_tools.W010",
            )


def _check_reversible(catalog: Catalog) -> Messages:
    for tool in catalog.tools:
        if not tool.route.is_reversible:
            yield checks.Warning(
                f"The URL pattern of {tool.path} cannot be reversed, so every call would be a 404.",
                hint="Write the pattern so that reverse() can fill it in, with no “|” outside a group.",
                obj=tool.key,
                id="kizuna_tools.W011",
            )


def _place(tool: Tool) -> str:
    return f"{tool.key} ({f'{tool.route.method} {tool.path}' if tool.path else 'declared'})"


def _dotted(subject: Any) -> str:
    name = subject.__name__ if isinstance(subject, type) else subject.__qualname__
    return f"{subject.__module__}.{name}"


# The options of each tool


def _check_options(catalog: Catalog) -> Messages:
    for tool in catalog.tools:
        yield from _check_confirm(tool)
        yield from _check_target(tool)
        yield from _check_query(tool)
        yield from _check_headers(tool)
        yield from _check_ui(tool)
    yield from _check_approvers(catalog.tools)
    yield from _check_redact(catalog.tools)


def _check_confirm(tool: Tool) -> Messages:
    confirm = tool.options.confirm
    if confirm and not tool.options.needs_approval and tool.writes:
        yield checks.Warning(
            "It has a confirm= sentence but never waits, so nobody is asked.",
            hint="Remove confirm=, or the option that switches approval off.",
            obj=tool.key,
            id="kizuna_tools.W020",
        )
    if not (confirm and tool.options.needs_approval):
        return
    try:
        check_references(confirm)
    except ValueError as error:
        faults = [("confirm= cannot be read.", str(error))]
    else:
        references = references_in(confirm)
        secrets = [each for each in references if each[0] != "input"]
        faults = [
            (f"confirm= shows {spelled(each)}.", "A person is shown the input only.") for each in secrets
        ]
        faults += _missing_references(tool, "confirm=", references)
    for message, hint in faults:
        yield checks.Error(message, hint=hint, obj=tool.key, id="kizuna_tools.E020")


def _check_target(tool: Tool) -> Messages:
    if (target := tool.target) is None:
        return
    for message, hint in _missing_references(tool, "The target", target.references):
        yield checks.Error(message, hint=hint, obj=tool.key, id="kizuna_tools.E021")
    for problem in target.problems():
        hint = "Correct the target, or add what it needs to the URLconf or to KIZUNA_TOOLS."
        yield checks.Error(problem, hint=hint, obj=tool.key, id="kizuna_tools.E022")
    body = tool.input().body if tool.declared and tool.declared.input else None
    for name, shape in body.shape.fields.items() if body else ():
        if shape.is_file or shape.items.is_file:
            hint = "Take its content as text or base64 in a CharField, or write a view for the upload."
            yield checks.Error(
                f"“{name}” is a file, and a target takes only JSON.", hint, tool.key, "kizuna_tools.E025"
            )


def _check_query(tool: Tool) -> Messages:
    if not tool.options.query or tool.input().personal:
        return
    query = tool.input().query
    for name in tool.options.query:
        if name not in query.by_alias and name not in query.aliases:
            advice = "If the view reads it by itself, describe it with @extend_schema(parameters=…)."
            yield checks.Error(
                f"query= names “{name}”, which is not one of the view's filters.",
                hint=f"{did_you_mean(name, query.by_alias)} {advice}".strip(),
                obj=tool.key,
                id="kizuna_tools.E023",
            )


def _check_headers(tool: Tool) -> Messages:
    for name in tool.options.headers:
        if why := "its tool has no URL" if tool.declared else why_forbidden(name):
            yield checks.Error(
                f"headers= names “{name}”, which a model may never set: {why}.",
                hint="Remove it. A call carries the person's own headers.",
                obj=tool.key,
                id="kizuna_tools.E035",
            )


def _check_ui(tool: Tool) -> Messages:
    if not isinstance(name := tool.options.ui, str):
        return
    try:
        get_template(name)
    except TemplateDoesNotExist:
        hint = "Put it in a folder that TEMPLATES searches, or correct the name."
        yield checks.Error(f"ui= names “{name}”, which is no template.", hint, tool.key, "kizuna_tools.E026")
    except TemplateSyntaxError as error:
        yield checks.Error(
            f"The template “{name}” cannot be read.", str(error), tool.key, "kizuna_tools.E026"
        )


def _check_approvers(tools: Sequence[Tool]) -> Messages:
    named = {tool.options.approvers: tool for tool in tools if isinstance(tool.options.approvers, str)}
    known = set(_permission_names()) if named else set()
    for name, tool in named.items():
        if not re.fullmatch(r"\w+\.\S+", name):
            yield checks.Error(
                f"approvers=“{name}” is not a permission's name.",
                hint=f"Write it as “app_label.codename”.{did_you_mean(name, known)}",
                obj=tool.key,
                id="kizuna_tools.E024",
            )
        elif name not in known:
            yield checks.Warning(
                f"No model defines the permission “{name}”, so perhaps only superusers can approve.",
                hint=f"Add it to a model's Meta.permissions.{did_you_mean(name, known)}",
                obj=tool.key,
                id="kizuna_tools.W021",
            )


def _permission_names() -> Iterator[str]:
    for model in apps.get_models():
        meta = model._meta
        defaults = (get_permission_codename(action, meta) for action in meta.default_permissions)
        for codename in (*defaults, *(codename for codename, _ in meta.permissions)):
            yield f"{meta.app_label}.{codename}"


def _check_redact(tools: Sequence[Tool]) -> Messages:
    """Warn of a name in `redact=` that no field has.

    A name that is given for a viewset need only be in one of its tools.
    """
    sharing: dict[str, list[Tool]] = {}
    for tool in tools:
        for name in tool.options.redact or ():
            sharing.setdefault(name.rpartition(".")[2], []).append(tool)
    for name, found in sharing.items():
        known: list[str] = []
        for tool in found:
            known += _names_in([tool.input_schema, tool.output_schema])
            if snake_case(name) in map(snake_case, known):
                break
        else:
            yield checks.Warning(
                f"redact= names “{name}”, which is in neither its input nor its output.",
                hint=did_you_mean(name, known).strip() or "Describe the field with @extend_schema.",
                obj=found[0].key,
                id="kizuna_tools.W022",
            )


def _names_in(schema: Any) -> Iterator[str]:
    """Yield the name of every field in a schema, at any depth."""
    if isinstance(schema, dict):
        yield from schema["properties"] if isinstance(schema.get("properties"), dict) else ()
        yield from _names_in(list(schema.values()))
    elif isinstance(schema, list):
        for part in schema:
            yield from _names_in(part)


def _missing_references(tool: Tool, where: str, references: Iterable[Reference]) -> Iterator[tuple[str, str]]:
    """Yield a message and a hint for each reference to input that the tool does not take."""
    for reference in dict.fromkeys(references):
        if reference[0] == "input" and (miss := _first_missing(tool.input_schema, reference[1:])):
            name, known = miss
            hint = f"{did_you_mean(name, known)} The names there are: {listing(known) or 'none'}.".strip()
            yield f"{where} refers to {spelled(reference)}, but the input has no “{name}” there.", hint


def _first_missing(schema: dict[str, Any], names: Sequence[str]) -> tuple[str, list[str]] | None:
    """Follow names down a schema. Return the first that cannot be there, with those that can."""
    for name in names:
        known = schema.get("properties", {})
        # The input keeps a field's own name, where the schema has the one that its parser also takes.
        if key := name if name in known else next((key for key in known if _is_respelled(name, key)), None):
            schema = known[key]
        elif name.isdigit() and "items" in schema:
            schema = schema["items"]
        elif schema.get("additionalProperties") is False or "object" not in schema.get("type", "object"):
            return name, list(known)
        else:
            break
    return None


def _is_respelled(name: str, key: str) -> bool:
    return name == snake_case(name) and folded(name) == folded(key)


# Schemas


def _check_bodies(catalog: Catalog) -> Messages:
    """Warn of tools that declare no body, in one message, since a large API has hundreds."""
    if keys := [tool.key for tool in catalog.tools if _body_is_guessed(tool)]:
        yield checks.Warning(
            f"These tools declare no body, so a model has to guess what they read: {listing(keys)}.",
            hint=(
                "Say what each reads with @extend_schema(request=SomeSerializer), or request=None "
                "if it reads nothing. For a view that you don't own, allow_unknown=True accepts the guess."
            ),
            id="kizuna_tools.W030",
        )


def _body_is_guessed(tool: Tool) -> bool:
    route = tool.route
    if tool.declared or route.is_safe or tool.options.allow_unknown or tool.is_standard:
        return False
    if route.method == "DELETE" or overrides_write(route):
        return False
    with suppress(Exception), quietly():
        return not inspection.declared_request(route)[0]
    return False


def check_schemas(catalog: Catalog) -> Messages:
    need_requests: dict[str, Exception] = {}
    for tool in catalog.tools:
        for side, described in (("input", tool.input()), ("output", tool.output())):
            if not described.error or described.is_provisional:
                continue
            if described.reads or isinstance(described.error, AttributeError):
                need_requests.setdefault(tool.key, described.error)
            else:
                yield checks.Warning(
                    f"Its {side} schema cannot be built, so it is left open: {described.error!r}",
                    hint="Describe the view with @extend_schema. `manage.py spectacular` may say more.",
                    obj=tool.key,
                    id="kizuna_tools.W031",
                )
    if need_requests:
        key, error = next(iter(need_requests.items()))
        yield checks.Warning(
            f"These tools have whole schemas only within a person's request: {', '.join(need_requests)}. "
            f"Without one, {key} raises {error!r}.",
            hint=(
                "Generated clients get only the fields that their serializers declare. So does a model, if "
                "they need a value from the path: pin it with Toolset(params=…), or use @extend_schema."
            ),
            id="kizuna_tools.W033",
        )
    yield from _check_sizes(catalog)


def _check_sizes(catalog: Catalog) -> Messages:
    for tool in sorted(catalog.tools, key=definition_bytes, reverse=True):
        if (size := definition_bytes(tool)) <= MAX_DEFINITION_BYTES:
            return
        yield checks.Warning(
            f"Its definition is {size:,} bytes, which a model reads on every turn.",
            hint="Choose its filters with query=[…], or give it a smaller serializer or description.",
            obj=tool.key,
            id="kizuna_tools.W032",
        )


# MCP


def _check_mcp(catalog: Catalog) -> Messages:
    routes = [route for route in catalog.routes if is_mcp_view(route.view)]
    endpoints = {template_of(route).rstrip("/") or "/": route.instantiate() for route in routes}
    for path, view in endpoints.items():
        yield from _check_endpoint(path, view)
    authenticators = [each for view in endpoints.values() for each in view.get_authenticators()]
    if takes_oauth(authenticators):
        yield from _check_oauth(authenticators)
    if apps.is_installed("allauth.idp.oidc"):
        yield from _check_allauth(authenticators, catalog)


def _check_endpoint(path: str, view: Any) -> Messages:
    tools, authenticators = view.toolset.tools, view.get_authenticators()
    gated = [tool.key for tool in tools if tool.options.needs_approval]
    if gated and not _has_approval_page():
        yield checks.Warning(
            f"There is no approval page, so from most MCP clients only staff can approve {listing(gated)}, "
            "and only if admin is routed.",
            hint='Add path("tools/", include("kizuna_tools.urls")) to the URLconf.',
            obj=path,
            id="kizuna_tools.W701",
        )
    if authenticators and all(type(each) is SessionAuthentication for each in authenticators):
        yield checks.Warning(
            "This MCP endpoint takes only sessions, which an MCP client does not have.",
            hint="Add token or OAuth authentication to DRF's DEFAULT_AUTHENTICATION_CLASSES.",
            obj=path,
            id="kizuna_tools.W702",
        )
    if takes_oauth(authenticators) and (refusing := [tool.key for tool in tools if _refuses_oauth(tool)]):
        yield checks.Warning(
            f"This MCP endpoint takes OAuth tokens, and the views of {listing(refusing)} do not.",
            hint="Add its authentication class to those views, or leave them out of the toolset.",
            obj=path,
            id="kizuna_tools.W703",
        )


def _has_approval_page() -> bool:
    try:
        return bool(reverse("kizuna_tools:approvals"))
    except NoReverseMatch:
        return False


def _refuses_oauth(tool: Any) -> bool:
    classes = tool.route.instantiate().authentication_classes
    return bool(classes) and not takes_oauth(each() for each in classes)


def _check_oauth(authenticators: list[Any]) -> Messages:
    has_toolkit = any(map(is_toolkits, authenticators))
    if not is_valid_path(f"/{METADATA_PATH}/mcp"):
        module = "allauth.urls" if apps.is_installed("allauth.idp.oidc") else "metadata"
        urlconf = f"kizuna_tools.mcp.{'oauth.urls' if has_toolkit else module}"
        yield checks.Warning(
            f"MCP clients cannot find out how to sign in with OAuth: /{METADATA_PATH}/ is not routed.",
            hint=f'Add path("", include("{urlconf}")) to the root URLconf.',
            id="kizuna_tools.W704",
        )
    if any(isinstance(each, AudienceMixin) and each.lacks_middleware() for each in authenticators):
        yield checks.Error(NO_MIDDLEWARE, id="kizuna_tools.E710")
    if has_toolkit:
        yield from _check_oauth_toolkit()
    if conf.MCP_SCOPES and not conf.WRITE_SCOPE and write_scope() not in conf.MCP_SCOPES:
        yield checks.Warning(
            f"No MCP client can approve a call, since MCP_SCOPES lacks “{write_scope()}”.",
            hint='Set KIZUNA_TOOLS["WRITE_SCOPE"] to your name for the scope that allows changes.',
            id="kizuna_tools.W707",
        )


def _check_allauth(authenticators: list[Any], catalog: Catalog) -> Messages:
    from allauth.idp.oidc import app_settings
    from allauth.idp.oidc.contrib.rest_framework.authentication import TokenAuthentication

    from kizuna_tools.mcp import allauth as ours

    if not any(isinstance(each, ours.TokenAuthentication) for each in authenticators):
        if any(isinstance(each, TokenAuthentication) for each in authenticators):
            hint = "Use kizuna_tools.mcp.allauth.TokenAuthentication in place of allauth’s class."
            message = "MCP clients cannot sign in through allauth, and its tokens for MCP fail in every call."
            yield checks.Warning(message, hint=hint, id="kizuna_tools.W708")
        return
    is_open = app_settings.DCR_ENABLED and not app_settings.DCR_REQUIRES_INITIAL_ACCESS_TOKEN
    is_limited = issubclass(import_string(app_settings.ADAPTER), ours.Adapter)
    if (is_open or app_settings.CIMD_ENABLED) and not is_limited:
        yield checks.Error(
            "OAuth clients can register themselves, and nothing limits them to MCP.",
            hint='Set IDP_OIDC_ADAPTER to "kizuna_tools.mcp.allauth.Adapter" or a subclass of it.',
            id="kizuna_tools.E706",
        )
    open_views = {
        route.view.__name__
        for route in catalog.routes
        for kind in _authentication_classes(route)
        if isinstance(kind, type) and issubclass(kind, TokenAuthentication)
        if not issubclass(kind, AudienceMixin)
    }
    if open_views:
        yield checks.Warning(
            f"An MCP client may be able to use its token at {listing(sorted(open_views))}, with no approval.",
            hint="Give those views the MCP endpoint’s authentication class, in place of the one it extends.",
            id="kizuna_tools.W709",
        )


def _authentication_classes(route: Any) -> Sequence[Any]:
    classes = view_setting(route, "authentication_classes")
    return classes if isinstance(classes, list | tuple) else ()


def _check_oauth_toolkit() -> Messages:
    from oauth2_provider.dcr import AllowAllDCRPermission
    from oauth2_provider.oauth2_validators import validate_resource_as_url_prefix
    from oauth2_provider.settings import oauth2_settings as toolkit

    from kizuna_tools.mcp.oauth import Validator

    is_routed = is_valid_path(f"/{METADATA_PATH}/mcp")
    if is_routed and toolkit.RESOURCE_SERVER_TOKEN_RESOURCE_VALIDATOR in (
        None,
        validate_resource_as_url_prefix,
    ):
        yield checks.Error(
            "A token for the MCP endpoint would either fail in every tool call or open the whole REST API.",
            hint='Set OAUTH2_PROVIDER["RESOURCE_SERVER_TOKEN_RESOURCE_VALIDATOR"] to '
            '"kizuna_tools.mcp.oauth.validate_resource".',
            id="kizuna_tools.E705",
        )
    is_open = toolkit.DCR_ENABLED and AllowAllDCRPermission in toolkit.DCR_REGISTRATION_PERMISSION_CLASSES
    if (is_open or toolkit.CIMD_ENABLED) and not issubclass(toolkit.OAUTH2_VALIDATOR_CLASS, Validator):
        yield checks.Error(
            "Anyone can register an OAuth client, and nothing keeps its tokens off the REST API.",
            hint='Set OAUTH2_PROVIDER["OAUTH2_VALIDATOR_CLASS"] to "kizuna_tools.mcp.oauth.Validator" '
            "or a subclass of it.",
            id="kizuna_tools.E706",
        )
