"""The private names of other libraries still do what we rely on, and one module uses them."""

import ast
import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context, copy_context
from functools import partial
from io import BytesIO
from pathlib import Path

import pytest
from asgiref.local import Local
from asgiref.sync import async_to_sync, iscoroutinefunction, markcoroutinefunction, sync_to_async
from channels.sessions import InstanceSessionWrapper
from django.core.cache import caches
from django.db import transaction
from django.http import FileResponse, HttpResponse, QueryDict
from django.middleware.csrf import CsrfViewMiddleware
from django.utils.log import log_response
from django.views.decorators.cache import cache_page
from rest_framework import generics, pagination, parsers, serializers
from rest_framework.request import Request
from twisted.internet.abstract import FileDescriptor
from twisted.internet.protocol import Protocol
from twisted.internet.testing import MemoryReactor

import kizuna_tools
from kizuna_tools.runtime import internals

PACKAGE = Path(kizuna_tools.__file__).parent

# These are documented, or begin with an underscore only to keep clear of the names of fields.
PUBLIC = {"_meta", "_state", "_default_manager", "_base_manager", "_request", "_replace", "_make", "_fields"}
PUBLIC |= {"_exit"}  # of `os`
# Only the assistant may import a vendor's SDK, and the inspector is a subclass of drf-spectacular's.
EXEMPT = {"runtime/internals.py", "assistant/providers/anthropic.py", "catalog/schemas/inspector.py"}


def test_no_other_module_uses_a_private_attribute_of_another_library():
    ours, used = set(PUBLIC), set()
    for file in PACKAGE.rglob("*.py"):
        if (name := file.relative_to(PACKAGE).as_posix()) in EXEMPT:
            continue
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            match node:
                case ast.FunctionDef(name=own) | ast.AsyncFunctionDef(name=own) | ast.Name(id=own):
                    ours.add(own)
                case ast.Attribute(value=ast.Name(id="self" | "cls"), attr=own, ctx=ast.Store()):
                    ours.add(own)
                case ast.Attribute(value=ast.Name(id="self")):
                    pass  # a subclass may read what it inherits
                case ast.Attribute(attr=attr) if attr[0] == "_" and not attr.startswith(("__", "_kizuna")):
                    used.add((name, attr))

    assert {(name, attr) for name, attr in used if attr not in ours} == set()


def test_a_function_that_runs_before_exit_can_start_a_thread():
    code = (
        "import threading; from kizuna_tools.runtime import internals\n"
        "internals.before_exit(threading.Thread(target=print, args=['ran']).start)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "ran\n"


def test_a_local_keeps_its_value_on_another_thread():
    local = Local()
    local.value = 1

    def read(variables):
        internals.restore_variables(variables)
        return local.value

    with ThreadPoolExecutor(1) as other:
        assert other.submit(read, dict(copy_context())).result() == 1


async def test_sync_code_finds_the_loop_that_called_it_and_can_pass_it_on():
    async def current():
        return internals.running_loop()

    def elsewhere(loop):
        internals.set_calling_loop(loop)
        return async_to_sync(current)()

    loop = await sync_to_async(internals.calling_loop)()

    assert loop is asyncio.get_running_loop()
    assert not internals.is_temporary(loop)
    with ThreadPoolExecutor(1) as other:
        assert await loop.run_in_executor(other, elsewhere, loop) is loop


def test_a_loop_that_is_made_for_one_call_is_temporary():
    async def ask():
        return internals.is_temporary(asyncio.get_running_loop())

    with ThreadPoolExecutor(1) as other:
        assert other.submit(lambda: async_to_sync(ask)()).result()


async def test_a_task_can_be_given_its_own_executor():
    with ThreadPoolExecutor(1, "given") as executor:
        internals.set_sync_executor(executor)

        assert internals.sync_executor() is executor
        assert (await sync_to_async(threading.current_thread)()).name.startswith("given")


def test_a_function_can_lose_its_mark_as_a_coroutine():
    function = markcoroutinefunction(lambda: None)
    internals.unmark_coroutine(function)
    assert not iscoroutinefunction(function)


def test_a_cache_client_that_is_forgotten_is_made_again():
    def clients():
        first = caches["default"]
        internals.forget_cache_clients()
        return first, caches["default"]

    first, second = Context().run(clients)
    assert first is not second


@pytest.mark.parametrize(("origin", "is_trusted"), [("http://testserver", True), ("http://a.test", False)])
def test_only_the_sites_own_origin_is_trusted(rf, origin, is_trusted):
    assert internals.is_trusted_origin(rf.get("/", headers={"Origin": origin})) is is_trusted


def test_a_request_can_skip_the_csrf_check(rf):
    request, check = rf.post("/"), CsrfViewMiddleware(HttpResponse).process_view
    assert check(request, HttpResponse, (), {}).status_code == 403

    internals.skip_csrf_check(request)

    assert internals.skips_csrf_check(request)
    assert check(request, HttpResponse, (), {}) is None


def test_a_body_can_be_set_after_the_stream_was_read(rf):
    request = rf.post("/", b"sent", "text/plain")
    internals.set_body(request, request.read())
    assert request.body == b"sent"


def test_closing_a_responses_resources_closes_its_file_and_what_was_added():
    file, added = BytesIO(), BytesIO()
    response = FileResponse(file)
    internals.on_close(response, added.close)

    internals.close_resources(response)

    assert (file.closed, added.closed) == (True, True)


def test_a_response_can_be_kept_out_of_the_log(caplog):
    response = HttpResponse(status=403)
    internals.skip_logging(response)
    log_response("Refused", response=response)
    assert caplog.records == []


def test_a_view_names_the_databases_that_it_has_opted_out_of():
    assert set(internals.non_atomic_databases(transaction.non_atomic_requests(lambda: None))) == {"default"}


def test_a_request_tells_whether_the_page_cache_answered_it(rf):
    view = cache_page(5)(lambda request: HttpResponse())
    first, second = (rf.get("/internals/") for _ in range(2))

    view(first), view(second)

    assert (internals.was_served_from_cache(first), internals.was_served_from_cache(second)) == (False, True)


def test_a_query_can_be_made_as_mutable_as_another():
    query = QueryDict()
    internals.copy_mutability(QueryDict(mutable=True), query)
    query["a"] = "1"
    assert query.urlencode() == "a=1"


def test_a_drf_request_can_be_given_its_outcome_of_authentication(rf):
    known, anonymous = Request(rf.get("/")), Request(rf.get("/"))
    assert internals.user_if_authenticated(known) is None

    internals.set_authenticated(known, "user", "token", "authenticator")
    internals.set_anonymous(anonymous)

    assert (known.user, known.auth, known.successful_authenticator) == ("user", "token", "authenticator")
    assert internals.user_if_authenticated(known) == "user"
    assert internals.user_if_authenticated(anonymous).is_anonymous


def test_a_drf_requests_data_can_be_replaced_when_it_is_parsed_or_later(rf):
    request = Request(rf.post("/", "[1]", "application/json"), [parsers.JSONParser()])

    internals.convert_data_when_parsed(request, tuple)
    assert request.data == (1,)

    internals.set_data(request, [2])
    assert request.data == [2]


def test_a_serializer_gives_its_declared_fields_and_can_be_made_again_with_a_context():
    class Note(serializers.Serializer):
        text = serializers.CharField()

    again = internals.constructor_of(Note({"text": "a"}, partial=True))()
    internals.set_context(again, {"view": 1})

    assert (again.data, again.partial, again.context) == ({"text": "a"}, True, {"view": 1})
    assert list(internals.declared_fields(Note)) == ["text"]


def test_a_views_pagination_can_be_switched_off():
    view = generics.ListAPIView(pagination_class=pagination.LimitOffsetPagination)
    internals.disable_pagination(view)
    assert view.paginator is None


def test_twisteds_unsent_bytes_are_counted_also_behind_channels_sessions():
    protocol = Protocol()
    protocol.transport = FileDescriptor(MemoryReactor())
    protocol.transport.connected = True
    protocol.transport.write(b"12345")
    send = InstanceSessionWrapper({"session": {}}, partial(print, protocol)).send

    assert internals.unsent_bytes(internals.daphne_protocol(send)) == 5
    assert internals.daphne_protocol(print) is None
