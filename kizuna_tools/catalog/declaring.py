"""How a project opts in. Nothing here changes what a view does for an HTTP caller."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, overload

from rest_framework.permissions import IsAuthenticated
from rest_framework.serializers import Serializer
from rest_framework.views import APIView

from kizuna_tools.catalog.declarations import MARK, Declared, Exposure, Mark, declarations
from kizuna_tools.catalog.options import Given, checked
from kizuna_tools.values.targets import Target

F = TypeVar("F", bound=Callable[..., Any])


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
def tool(**options: Any) -> ToolDecorator: ...
def tool(function: Any = None, /, **options: Any) -> Any:
    """Make a tool of a viewset's action, an `APIView`'s method or an `@api_view` function."""
    decorator = ToolDecorator(checked(options, "tool"))
    return decorator if function is None else decorator(function)


@overload
def expose(view: F, /, **keywords: Any) -> F: ...
@overload
def expose(*actions: str, **keywords: Any) -> Callable[[F], F]: ...
def expose(*actions: Any, **keywords: Any) -> Any:
    """Make tools of a view's actions: those named, as strings or as `name=tool(...)`, or else all.

    Any other keyword is an option for all of them. Subclasses of the view are not exposed.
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
    input: Any = None,
    output: Any = None,
    permission_classes: Sequence[Any] = (IsAuthenticated,),
    authentication_classes: Sequence[Any] | None = None,
    **options: Any,
) -> None:
    """Make a tool that has no view. `input` and `output` are serializers, and `target` carries it out."""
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
