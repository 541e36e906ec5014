"""The demo's rules hold over plain HTTP and through the Tools API."""

import pytest

from tests.support.programs import eventually

pytestmark = pytest.mark.slow

LARGE = {"order": "1042", "amount": "100.01"}


def run(api, name, **input):
    return api.post(f"/tools/run/{name}/", json=input).json()


def approve(api, call):
    return api.post(f"/tools/calls/{call['recordId']}/answer/", json={"approved": True})


def test_a_members_direct_large_refund_is_refused(demo):
    response = demo.api("member").post("/api/refunds/", json=LARGE)
    assert (response.status_code, response.json()) == (403, {"detail": "Refunds over 100 need a manager."})


@pytest.mark.parametrize(("username", "amount"), [("member", 100), ("manager", 5000)])
def test_a_refund_that_needs_no_manager_runs_at_once(demo, username, amount):
    call = run(demo.api(username), "refunds_create", body={"order": "1", "amount": amount})
    assert (call["state"], call["body"]["approved_by"]) == ("done", None)


def test_only_a_manager_of_the_same_workspace_approves_a_large_refund(demo):
    call = run(demo.api("member"), "refunds_create", body=LARGE)
    refusals = {
        name: approve(demo.api(name), call).status_code for name in ["member", "owner", "other-manager"]
    }
    assert refusals == {"member": 403, "owner": 404, "other-manager": 404}
    assert demo.api("member").get("/api/refunds/").json() == []

    assert approve(demo.api("manager"), call).json()["state"] == "done"
    [refund] = demo.api("member").get("/api/refunds/").json()
    assert (refund["amount"], refund["author"], refund["approved_by"]) == ("100.01", "member", "manager")
    assert demo.api("other-manager").get("/api/refunds/").json() == []


def test_calls_stay_in_the_workspace_that_their_asker_has_left(demo):
    ended, waiting = (run(demo.api("member"), "refunds_create", body=LARGE) for _ in range(2))
    approve(demo.api("manager"), ended)
    demo.sql(
        "UPDATE workspace_membership"
        " SET workspace_id = (SELECT id FROM workspace_workspace WHERE name = 'Globex')"
        " WHERE user_id = (SELECT id FROM auth_user WHERE username = 'member')"
    )

    new_manager = demo.api("other-manager")
    assert new_manager.get("/tools/calls/").json()["results"] == []
    assert new_manager.get(f"/tools/calls/{ended['recordId']}/").status_code == 404
    assert approve(new_manager, waiting).status_code == 404
    assert approve(demo.api("manager"), waiting).json()["state"] == "approved"
    assert approve(demo.api("member"), waiting).status_code == 404
    assert new_manager.get("/api/refunds/").json() == []
    assert len(demo.api("manager").get("/api/refunds/").json()) == 1


def test_the_workspaces_manager_is_mailed_the_address_of_the_approval(demo):
    call = run(demo.api("other-member"), "refunds_create", body={"order": "<A&B>", "amount": 250})
    link = f"{demo.url}/tools/approvals/{call['recordId']}/"
    eventually(lambda: link in demo.server.output())
    mail = demo.server.output().partition(link)[0].rpartition("Subject:")[2]
    assert "To: other-manager@example.com\n" in mail
    assert "Refund 250 on order <A&B>?" in mail


def test_the_asker_is_mailed_when_an_approved_refund_waits_for_them(demo):
    call = run(demo.api("member"), "refunds_create", body={"order": "7", "amount": 250})
    demo.sql("UPDATE authtoken_token SET key = 'renewed' WHERE key = ?", demo.token("member"))

    demo.api("manager").post(f"/tools/calls/{call['recordId']}/answer/", json={"approved": True})

    eventually(lambda: demo.server.output().count(f"/tools/approvals/{call['recordId']}/") == 2)
    mail = demo.server.output().rpartition("Subject:")[2]
    assert "To: member@example.com\n" in mail
    assert "manager has approved: Refund 250 on order 7?" in mail


def test_each_tool_has_a_description_of_its_own(demo):
    descriptions = [tool["description"] for tool in demo.api("member").get("/tools/").json()["tools"]]
    assert len(set(descriptions)) == len(descriptions)


def test_notes_are_private_to_their_author(demo):
    note = demo.api("member").post("/api/notes/", json={"text": "mine"}).json()
    assert run(demo.api("owner"), "notes_list")["body"] == []
    assert run(demo.api("owner"), "notes_destroy", params={"id": note["id"]})["status"] == 404


def test_the_forecast_is_public_and_says_that_it_is_sample_data(demo):
    celsius, fahrenheit = (
        demo.api().get("/api/weather/forecast/", params={"city": "Kyoto", "unit": unit}).json()
        for unit in ["celsius", "fahrenheit"]
    )
    assert fahrenheit["days"][0]["high"] == round(celsius["days"][0]["high"] * 1.8 + 32)
    assert celsius["notice"] == "Sample data, not a real forecast."
    assert demo.api().get("/api/notes/").status_code == 401


def test_outside_a_chat_unconnected_mail_gives_the_views_own_error(demo):
    call = run(demo.api("member"), "mail_search")
    assert (call["status"], call["body"]) == (409, {"detail": "Connect your mail in the chat first."})


def test_the_carrier_needs_a_key_that_only_the_tool_has(demo):
    assert demo.api("member").get("/carrier/parcels/KZ-1042/").status_code == 401
    assert run(demo.api("member"), "parcels_track", number="KZ-1042")["body"]["place"] == "Rotterdam"


def test_a_dashboards_address_opens_only_that_dashboard(demo):
    address = run(demo.api("member"), "dashboard_show")["embedUrl"]
    assert "Acme" in demo.api().get(address).text
    assert demo.api().get(address.replace("/dashboard/1:", "/dashboard/2:")).status_code == 404


def test_an_export_is_for_its_author_alone(demo):
    demo.api("member").post("/api/notes/", json={"text": "mine"})
    address = demo.api("member").post("/api/exports/").json()["url"]
    assert [note["text"] for note in demo.api("member").get(address).json()["notes"]] == ["mine"]
    assert demo.api("owner").get(address).status_code == 404
