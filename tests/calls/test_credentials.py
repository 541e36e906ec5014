"""An approved call whose credentials have lapsed is no dead end."""

import pytest
from django.test import Client
from rest_framework.authtoken.models import Token

from kizuna_tools import signals
from tests.support.calls import answer, ask, detail, effects

pytestmark = pytest.mark.usefixtures("lifecycle_site")


@pytest.fixture
def lapsed(alice):
    record_id = ask(alice, "chores.managed")
    Token.objects.filter(user=alice).delete()
    return record_id


def fresh_token(record):
    return {"Authorization": f"Token {Token.objects.create(user=record.user).key}"}


def fresh_session(record):
    (browser := Client()).force_login(record.user)
    return {"Cookie": f"sessionid={browser.cookies['sessionid'].value}"}


def someone_elses_token(record):
    return {"Authorization": f"Token {Token.objects.get(user__username='manager').key}"}


def broken(record):
    raise ConnectionError("The identity provider is away.")


@pytest.mark.parametrize("renew", [fresh_token, fresh_session])
def test_renewed_credentials_run_the_call_as_its_asker(alice, manager, lapsed, lifecycle_site, renew):
    lifecycle_site(RENEW_CREDENTIALS=f"{__name__}.{renew.__name__}")
    done = answer(manager, lapsed).json()
    assert (done["state"], done["history"][1]["reason"]) == ("done", "credentials-renewed")
    alice.api.force_authenticate(alice)
    assert detail(alice, lapsed)["body"]["as"] == str(alice.pk)


@pytest.mark.parametrize("renew", [someone_elses_token, broken, lambda record: None])
def test_a_renewal_that_is_not_the_askers_leaves_the_call_waiting(manager, lapsed, lifecycle_site, renew):
    lifecycle_site(RENEW_CREDENTIALS=renew)
    assert (answer(manager, lapsed).json()["state"], effects()) == ("approved", [])


def test_nothing_is_renewed_while_it_works_or_for_a_deactivated_account(alice, bob, manager, lifecycle_site):
    asked = []
    lifecycle_site(RENEW_CREDENTIALS=asked.append)
    working, deactivated = ask(alice, "chores.managed"), ask(bob, "chores.managed")
    bob.is_active = False
    bob.save()
    assert [answer(manager, each).json()["state"] for each in (working, deactivated)] == ["done", "approved"]
    assert asked == []


def test_the_asker_runs_it_from_the_approval_page_with_their_session(alice, manager, lapsed, client):
    answer(manager, lapsed)
    client.force_login(alice)
    client.post(f"/tools/approvals/{lapsed}/", {"answer": "approve"})
    assert effects() == ["job"]


def test_a_receiver_can_tell_that_it_now_waits_for_the_asker(
    manager, lapsed, django_capture_on_commit_callbacks
):
    heard = []

    def hear(record, **kwargs):
        heard.append((record.state, record.user.username))

    signals.call_waiting.connect(hear)
    with django_capture_on_commit_callbacks(execute=True):
        answer(manager, lapsed)
    signals.call_waiting.disconnect(hear)
    assert heard == [("approved", "alice")]
