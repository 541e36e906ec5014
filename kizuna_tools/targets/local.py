"""Carry out an `AppTarget` that has no component, as the caller's own request to a view of this project."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from django.http.request import HttpHeaders
from django.urls import URLResolver, get_resolver, get_script_prefix, get_urlconf
from django.utils import translation
from django.utils.translation import gettext as _
from rest_framework.views import APIView

from kizuna_tools.conf import conf
from kizuna_tools.dispatch.handler import send
from kizuna_tools.dispatch.request import Parts, Route, not_found
from kizuna_tools.dispatch.response import RawResponse, Rich
from kizuna_tools.targets.base import Invocation
from kizuna_tools.targets.references import pieces
from kizuna_tools.targets.templates import Mask, RequestTemplate, plain
from kizuna_tools.types import Refusal

_Found = tuple[Callable[..., Any], tuple[Any, ...]]
"""A view function, and the patterns that lead to it."""

# Stands for a reference while the view is looked for. A literal path cannot hold it.
_PLACEHOLDER = "\0"
_GROUP_START = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]])*\]|(\((?:\?P<\w+>|(?!\?)))")


@dataclass(frozen=True, eq=False)
class _Address(Route):
    """A route whose path is already written out."""

    written: str = "/"

    def path(self, params: Mapping[str, str]) -> str:
        return self.written


def call(request_template: RequestTemplate, invocation: Invocation) -> RawResponse:
    """Make the request. The template chooses the view before any value is read, and no other is reached."""
    caller = invocation.caller
    found = _find(request_template.path, caller.script_name)
    if found is None:
        raise Refusal(404, _("Not found: no view is routed at “%(path)s”.") % {"path": request_template.path})
    callback, patterns = found
    prepared = request_template.fill(invocation, slashes=False)
    path = without_prefix(unquote(prepared.path), caller.script_name)
    # `send` compares views, and one view may have several URLs: `5.json` would choose a format.
    if _locate(path) != found:
        raise not_found({"path": path})
    route = _Address(callback, getattr(callback, "cls", APIView), prepared.method, patterns, written=path)
    headers = {name: value.decode("latin-1") for name, value in prepared.headers.items()}
    content_type = headers.pop("content-type", "")
    caller = replace(caller, meta={**caller.meta, **HttpHeaders.to_wsgi_names(headers)})
    parts = Parts({"path": path}, prepared.query, prepared.body, content_type)
    return _masked(send(route, parts, caller, invocation.context), prepared.mask)


def check(request_template: RequestTemplate) -> None:
    """Raise `ValueError` for a template that sets credentials, or puts a secret in its path."""
    request_template.forbid("Cookie", *conf.CREDENTIAL_HEADERS)
    if any(piece[0] == "env" for piece in pieces(request_template.path) if isinstance(piece, tuple)):
        raise ValueError("Django logs the paths of this project, so one cannot hold an ${env…} value.")


def problems(request_template: RequestTemplate) -> list[str]:
    """List what is wrong with the template's path and method, given the URLconf."""
    found = _find(request_template.path, get_script_prefix())
    if found is None:
        near = request_template.path + "/"
        hint = f" Did you mean “{near}”?" if _find(near, get_script_prefix()) else ""
        return [f"No view is routed at “{request_template.path}”.{hint}"]
    if not _serves(found[0], request_template.method.lower()):
        return [f"The view at “{request_template.path}” does not accept {request_template.method}."]
    return []


def _masked(reply: RawResponse, mask: Mask) -> RawResponse:
    if not mask:
        return reply
    rich, card = reply.rich, reply.card
    if rich:
        rich = Rich(*mask(plain([rich.content, rich.markdown, rich.embed_url])))
    if card:
        buttons = tuple(
            replace(button, label=mask(str(button.label)), input=mask(plain(button.input)))
            for button in card.buttons
        )
        card = replace(card, title=mask(card.title), description=mask(card.description), buttons=buttons)
    return replace(reply, body=mask(reply.body), rich=rich, card=card, headers=mask(dict(reply.headers)))


def without_prefix(path: str, script_prefix: str) -> str:
    """Take the script prefix off a path. `reverse()` writes it, and the URLconf does not know it."""
    prefix = script_prefix.rstrip("/")
    return path.removeprefix(prefix) if path.startswith(f"{prefix}/") else path


def _find(template: str, script_prefix: str) -> _Found | None:
    """Find the first view whose URL takes a parameter wherever the template has a reference."""
    shape = "".join(unquote(piece) if isinstance(piece, str) else _PLACEHOLDER for piece in pieces(template))
    return _locate(without_prefix(shape, script_prefix))


def _locate(path: str) -> _Found | None:
    with translation.override(translation.get_language_from_path(path) or translation.get_language()):
        return _search(get_resolver(get_urlconf()).url_patterns, path[1:])


def _search(entries: Iterable[Any], rest: str) -> _Found | None:
    for entry in entries:
        if not (match := _widened(entry.pattern.regex.pattern).search(rest)):
            continue
        if not isinstance(entry, URLResolver):
            return entry.callback, (entry.pattern,)
        if found := _search(entry.url_patterns, rest[match.end() :]):
            return found[0], (entry.pattern, *found[1])
    return None


@lru_cache(maxsize=20_000)
def _widened(regex: str) -> re.Pattern[str]:
    """Compile a pattern so that its groups also take any part of a segment that has a placeholder."""
    return re.compile(_GROUP_START.sub(lambda m: m[0] + (r"[^/]*\x00[^/]*|" if m[1] else ""), regex))


def _serves(callback: Any, method: str) -> bool:
    view = getattr(callback, "cls", None) or getattr(callback, "view_class", None)
    if view is None or method in ("head", "options"):
        return True
    actions = getattr(callback, "actions", None)
    return method in view.http_method_names and (method in actions if actions else hasattr(view, method))
