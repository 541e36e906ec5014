"""Views that the measurements of sockets need."""

import re
import threading
import time
from pathlib import Path

from django.db.backends.signals import connection_created
from django.dispatch import receiver
from django.http import JsonResponse
from rest_framework.decorators import api_view
from rest_framework.response import Response

from kizuna_tools import Toolset, tool
from kizuna_tools.streams import ToolStreamView

_writes = []
_totals = {"queries": 0, "bytes": 0}


def _count(execute, sql, params, *arguments):
    _totals["queries"] += 1
    if sql.startswith(("INSERT", "UPDATE", "DELETE")):
        _writes.append(time.monotonic())
        _totals["bytes"] += sum(len(str(value)) for value in params or ())
    return execute(sql, params, *arguments)


@receiver(connection_created)
def _watch(connection, **kwargs):
    connection.execute_wrappers[:] = [_count]


def stats(request):
    memory = re.search(r"VmRSS:\s+(\d+)", Path("/proc/self/status").read_text())[1]
    counts = {"writes": _writes, "totals": _totals}
    return JsonResponse({"kB": int(memory), "threads": threading.active_count(), **counts})


@api_view()
def person(request):
    return Response({"id": request.user.pk})


@tool(key="nap")
@api_view()
def nap(request):
    time.sleep(0.1)
    return Response({})


class CallView(ToolStreamView):
    toolset = Toolset("nap")

    def stream(self, data, tools):
        yield from tools.run({"name": "nap"})
