import subprocess
import sys
import time

import jwt
import pytest
from django.contrib.auth import get_user_model
from django.core.exceptions import ImproperlyConfigured
from django.test import RequestFactory
from rest_framework.permissions import IsAuthenticated
from rest_framework.response import Response
from rest_framework.views import APIView

from kizuna_tools import AppTarget, tool_context
from kizuna_tools.dispatch.response import Rich
from kizuna_tools.services import IdentityAuthentication, InvalidIdentity, verify_identity
from tests.support.programs import ROOT, Program, free_port, running
from tests.targets.conftest import SERVICE_KEY, run

WHOAMI = AppTarget("mail", "/whoami/")
MAIL = {"component": "mail", "key": SERVICE_KEY}


@pytest.fixture
def headers(service):
    """The headers of a real call to the service."""
    run(WHOAMI, thread_id="t1", device="laptop", approved_by=get_user_model()(pk=9))
    return {name.title(): value for name, value in service.last.headers.items()}


def serve(headers, **options):
    class View(APIView):
        authentication_classes = [type("Authentication", (IdentityAuthentication,), options)]
        permission_classes = [IsAuthenticated]

        def get(self, request):
            return Response([str(request.user), request.auth.user_id, tool_context(request).call_id])

    return View.as_view()(RequestFactory().get("/", headers=headers))


def test_a_service_learns_who_is_calling_and_from_where(headers):
    identity = verify_identity(headers, **MAIL, installation="sample")
    context = identity.context
    assert (identity.user_id, identity.username, identity.installation) == ("7", "alice", "sample")
    assert (context.source, context.thread_id, context.call_id) == ("thread", "t1", "call_1")
    assert (context.device, context.approved_by) == ("laptop", "9")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"key": "k" * 32}, "Signature"),
        ({"component": "files"}, "Audience"),
        ({"installation": "b"}, "issuer"),
    ],
)
def test_a_token_for_somebody_else_is_refused(headers, options, cause):
    with pytest.raises(InvalidIdentity, match=cause):
        verify_identity(headers, **{**MAIL, **options})


def test_an_old_token_is_refused(service, monkeypatch):
    then = time.time() - 80
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: then)
        run(WHOAMI)
    with pytest.raises(InvalidIdentity, match="expired"):
        verify_identity(service.last.headers, **MAIL)


def test_a_changed_context_is_refused(headers):
    headers["Kizuna-Tool-Context"] = headers["Kizuna-Tool-Context"].replace('"9"', '"1"')
    with pytest.raises(InvalidIdentity, match="not the one"):
        verify_identity(headers, **MAIL)


def test_an_unsigned_token_is_refused(headers):
    claims = jwt.decode(headers["Authorization"].split()[1], options={"verify_signature": False})
    with pytest.raises(InvalidIdentity):
        verify_identity({**headers, "Authorization": f"Bearer {jwt.encode(claims, None, 'none')}"}, **MAIL)


@pytest.mark.parametrize("authorization", ["", "Token a", "Bearer", "Bearer é.\ud800.c"])
def test_what_is_not_a_token_is_refused(headers, authorization):
    with pytest.raises(InvalidIdentity):
        verify_identity({**headers, "Authorization": authorization}, **MAIL)


def test_the_authentication_class_gives_a_view_the_user_and_the_context(headers):
    assert serve(headers, **MAIL).data == ["alice", "7", "call_1"]


def test_a_service_that_shares_the_settings_needs_no_key_and_may_use_its_own_accounts(headers):
    account = get_user_model()(username="account")
    assert serve(headers, component="mail", get_user=lambda self, identity: account).data[0] == "account"


def test_the_authentication_class_answers_401(headers):
    assert serve({}, **MAIL).status_code == 401
    assert serve(headers, component="mail", key="k" * 32).status_code == 401


@pytest.mark.parametrize("options", [{"key": SERVICE_KEY}, {"component": "mail", "key": ""}])
def test_a_service_that_is_not_set_up_says_so(headers, options):
    with pytest.raises(ImproperlyConfigured):
        serve(headers, **options)


@pytest.mark.slow
def test_a_service_needs_no_installed_app(tmp_path, configure):
    port = free_port()
    command = [sys.executable, "-m", "tests.targets.mail_service", port, SERVICE_KEY]
    with running(Program(command, log=tmp_path / "log", port=port)) as program:
        configure(COMPONENTS={"mail": {"URL": program.url, "KEY": SERVICE_KEY}})
        assert run(WHOAMI, device="laptop").rich == Rich(["7", "laptop"], "**alice**"), program.output()


@pytest.mark.slow
def test_a_service_needs_no_django_settings(headers):
    code = f"from kizuna_tools.services import *; print(verify_identity({headers}, **{MAIL}))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT, env={})
    assert done.stdout == "alice\n", done.stderr
