"""How a project opts in. Nothing here changes what a view does for an HTTP caller."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar, Unpack, overload

from rest_framework.permissions import IsAuthenticated
from rest_framework.serializers import BaseSerializer, Serializer
from rest_framework.views import APIView

from kizuna_tools.catalog.declarations import MARK, Declared, Exposure, Mark, declarations
from kizuna_tools.catalog.options import (
    ApprovalRule,
    Approvers,
    CommonKeywords,
    Duration,
    Flag,
    Function,
    Given,
    Name,
    Names,
    Text,
    ViewKeywords,
    checked,
)
from kizuna_tools.values.targets import Target

F = TypeVar("F", bound=Callable[..., Any])


class Action(Protocol):
    """`tool` or `tool(...)`, given to `expose` under the name of an action."""

    def __call__(self, function: F, /) -> F: ...


@dataclass(frozen=True)
class ToolDecorator:
    """What `tool(...)` returns: a decorator, or one action's options in `expose`."""

    options: Given

    def __call__(self, function: F) -> F:
        if isinstance(function, type):
            raise TypeError(f"@tool marks a method or a function. Use @expose for {function.__name__}.")
        if not callable(function):
            raise TypeError(f"tool() takes its options by keyword, as in tool(key={function!r}).")
        if hasattr(function, "cls"):
            declarations.add(Exposure(_view_of(function), {}, self.options))
        else:
            earlier = getattr(function, MARK, None)
            mark = Mark(function, {**(earlier.options if earlier else {}), **self.options})
            setattr(function, MARK, mark)
            declarations.add(mark)
        return function


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(**options: Unpack[ViewKeywords]) -> ToolDecorator: ...
def tool(function: Any = None, /, **options: Any) -> Any:
    """Make a tool of a viewset's action, an `APIView`'s method or an `@api_view` function.

    Write `@tool`, or give options, as in `@tool(needs_approval=False)`. `ViewKeywords` describes them.
    """
    decorator = ToolDecorator(checked(options, "tool"))
    return decorator if function is None else decorator(function)


@overload
def expose(view: F, /, *actions: str, **options: Unpack[ViewKeywords]) -> F: ...
@overload
def expose(view: F, /, *actions: str, **named: Action) -> F: ...
# A signature cannot unpack `ViewKeywords` and take other names too, so this one repeats them.
@overload
def expose(
    *actions: str,
    key: Name | Action = None,
    group: Name | Action = None,
    title: Text | Action = None,
    description: Text | Action = None,
    needs_approval: ApprovalRule = None,
    approve_writes: Flag = None,
    confirm: Text | Action = None,
    approvers: Approvers | Action = None,
    expires_in: Duration = None,
    preview: Function = None,
    allow_always: Flag = None,
    validate_first: Flag = None,
    background: Flag | Action = None,
    present: Function = None,
    redact: Names | Action = None,
    hide: Names | Action = None,
    reveal: Names | Action = None,
    headers: Names | Action = None,
    allow_unknown: Flag = None,
    read_only_hint: Flag = None,
    destructive_hint: Flag = None,
    idempotent_hint: Flag = None,
    open_world_hint: Flag = None,
    query: Names | Action = None,
    route: Name | Action = None,
    **named: Action,
) -> Callable[[F], F]: ...
def expose(*actions: Any, **keywords: Any) -> Any:
    """Make tools of a view's actions: those named, as strings or as `name=tool(...)`, or else all.

    Any other keyword is an option for all of them, as `ViewKeywords` describes.
    Subclasses of the view are not exposed.
    """
    if actions and callable(actions[0]):
        return expose(*actions[1:], **keywords)(actions[0])
    if not all(isinstance(action, str) for action in actions):
        raise TypeError('expose() takes each action as a string of its own: expose("list", "retrieve").')
    named: dict[str, Given] = {action: {} for action in actions}
    for name, value in list(keywords.items()):
        if value is tool or isinstance(value, ToolDecorator):
            named[name] = getattr(keywords.pop(name), "options", {})
    options = checked(keywords, "expose")

    def decorator(view: F) -> F:
        declarations.add(Exposure(_view_of(view), named, options))
        return view

    return decorator


def declare(
    key: str,
    *,
    target: Target,
    input: type[Serializer] | Serializer | None = None,
    output: type[BaseSerializer] | BaseSerializer | None = None,
    permission_classes: Sequence[Any] = (IsAuthenticated,),
    authentication_classes: Sequence[Any] | None = None,
    **options: Unpack[CommonKeywords],
) -> None:
    """Make a tool that has no view. `input` and `output` are serializers, and `target` carries it out.

    `permission_classes` and `authentication_classes` are as on a DRF view. `CommonKeywords` has the rest.
    """
    if not isinstance(target, Target):
        raise TypeError(
            f"declare(): “target” must be a UrlTarget, AppTarget or ClientTarget, not {target!r}."
        )
    if not (input is None or issubclass(input if isinstance(input, type) else type(input), Serializer)):
        raise TypeError(f"declare(): “input” must be a serializer of named fields, not {input!r}.")
    for name in options.keys() & {"query", "route"}:
        raise TypeError(f"declare() has no option “{name}”, since its tool has no URL.")
    given = checked({**options, "key": key}, "declare")
    permissions = tuple(permission_classes)
    declarations.add(Declared(key, target, input, output, permissions, authentication_classes, given))


def _view_of(view: Any) -> type[APIView]:
    view = getattr(view, "cls", view)
    if not (isinstance(view, type) and issubclass(view, APIView)):
        raise TypeError(
            f"{view!r} is not a DRF view. Expose a viewset, an APIView or an @api_view function; "
            "mark a single method with @tool."
        )
    return view
