import httpx2
import pytest

from kizuna_tools.services import verify_identity
from tests.support.programs import eventually
from tests.support.stack import Stack
from tests.targets.conftest import SERVICE_KEY

MAKE_ALICE = (
    "from django.contrib.auth.models import User; from rest_framework.authtoken.models import Token; "
    "print(Token.objects.create(user=User.objects.create_user('alice')).key)"
)


@pytest.mark.slow
def test_a_worker_calls_a_service_as_the_asker_with_a_secret_that_only_it_holds(tmp_path, redis, far):
    far.respond = lambda handler: handler.answer({"key": handler.headers["X-Key"]})
    options = {"COMPONENTS": {"mail": {"URL": far.url, "KEY": SERVICE_KEY}}, "ENV": {"KEY": "unused"}}
    with Stack(
        tmp_path, redis=redis, ROOT_URLCONF="tests.targets.worker_urls", KIZUNA_TOOLS=options
    ) as stack:
        worker = stack.worker(KIZUNA_TOOLS={**options, "ENV": {"KEY": "sample-s3cret"}})
        headers = {"Authorization": f"Token {stack.manage('shell', '-v', '0', '-c', MAKE_ALICE).strip()}"}
        api = stack.enter_context(httpx2.Client(base_url=stack.gunicorn().url, headers=headers, timeout=60))
        call = f"/tools/calls/{api.post('/tools/run/mail_send/', json={'text': 'hi'}).json()['recordId']}/"
        api.post(f"{call}answer/", json={"approved": True})
        eventually(lambda: api.get(call).json()["state"] != "running", timeout=60)
        assert api.get(call).json()["body"] == {"key": "[hidden]"}, worker.output()
    [request] = far.requests
    assert (request.json, request.headers["X-Key"]) == ({"text": "hi"}, "sample-s3cret")
    assert verify_identity(request.headers, component="mail", key=SERVICE_KEY).username == "alice"
    assert "s3cret" not in worker.output()
    assert b"s3cret" not in (tmp_path / "db.sqlite3").read_bytes()
