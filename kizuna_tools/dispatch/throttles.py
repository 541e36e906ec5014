"""Learn that a view's throttles refused a request, so that its handler never ran.

The response does not tell: a handler may do its work and then answer 429 itself.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.http import HttpRequest
from django.views import View
from django.views.decorators.csrf import csrf_exempt
from rest_framework.exceptions import Throttled
from rest_framework.views import APIView

from kizuna_tools.dispatch.request import Route

OnThrottled = Callable[[float], None]
"""Is given the seconds that the throttles ask to wait."""

_AS_VIEW_MODULES = ("rest_framework.viewsets", "django.views.generic.base")
_CSRF_EXEMPT = csrf_exempt(lambda request: None).__code__


def watch(view: Any, on_throttled: OnThrottled) -> None:
    """Have one instance of a view report that its checks ended in `Throttled`."""
    initial = view.initial

    def watched(*args: Any, **kwargs: Any) -> None:
        view.initial = initial  # A handler may call it again.
        try:
            initial(*args, **kwargs)
        except Throttled as error:
            if (wait := getattr(error, "wait", None)) is not None:
                on_throttled(wait)
            raise

    view.initial = watched


def watching(route: Route, on_throttled: OnThrottled) -> Callable[..., Any] | None:
    """Return a function that does what the route's does, with a watched view. None if there can be none."""
    if not (_may_throttle(route) and _is_undecorated(route.callback)):
        return None

    @wraps(route.callback)
    def callback(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        watch(view := route.instantiate(), on_throttled)
        (View if route.actions else type(view)).setup(view, request, *args, **kwargs)
        return view.dispatch(request, *args, **kwargs)

    return callback


def _may_throttle(route: Route) -> bool:
    view: Any = route.view
    classes = route.initkwargs.get("throttle_classes", view.throttle_classes)
    return bool(classes) or view.get_throttles is not APIView.get_throttles


def _is_undecorated(callback: Any) -> bool:
    """Whether this is the function that DRF's `as_view` made, with nothing around it."""
    if getattr(callback, "__code__", None) is not _CSRF_EXEMPT:
        return False
    return getattr(callback.__wrapped__, "__globals__", {}).get("__name__") in _AS_VIEW_MODULES
