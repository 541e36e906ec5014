from django.template import RequestContext, Template

from tests.support.calls import answer, ask, effects
from tests.support.examples import example
from tests.support.forms import Visitor

LIST = "/tools/approvals/"


def listed(response):
    return [str(row.id) for row in response.context["rows"]]


def test_what_waits_for_this_person_comes_first_and_nobody_elses_is_listed(alice, bob):
    waiting, with_manager, answered = ask(alice), ask(alice, "jobs.refund", {"amount": 500}), ask(alice)
    answer(alice, answered)
    ask(bob)
    assert listed(Visitor(alice).get(LIST)) == [waiting, with_manager, answered]


def test_paging_gives_every_call_once_the_most_urgent_first_and_keeps_the_place(alice):
    asked = [ask(alice) for _ in range(30)]
    for record_id in asked[:3]:
        answer(alice, record_id, approved=False)
    browser = Visitor(alice)
    first, second = browser.get(LIST), browser.get(LIST, {"page": 2})
    assert listed(first) + listed(second) == asked[3:] + asked[2::-1]
    assert "27 calls are waiting for your answer." in first.text
    assert 'rel="prev" href="?page=1"' in second.text
    assert listed(browser.get(LIST, {"page": "not a number"})) == listed(first)

    assert f'href="{asked[-1]}/?page=2"' in second.text
    after = browser.get(browser.submit(f"{LIST}{asked[-1]}/?page=2", answer="decline").url)
    assert 'href="../?page=2"' in after.text


def test_the_pages_have_no_script_and_cannot_be_framed(alice):
    for url in (f"{LIST}{ask(alice)}/", LIST):
        response = Visitor(alice).get(url)
        assert "<script" not in response.text
        assert response["X-Frame-Options"] == "DENY"


def test_the_manuals_link_counts_what_this_person_can_answer(alice, person, client):
    manager = person("manager", permissions=["project.change_effect"])
    ask(alice), ask(alice), ask(alice, "jobs.refund", {"amount": 500})
    template = Template(example("admin.md", "kizuna_waiting_count"))
    for browser, count in ((Visitor(alice), 2), (Visitor(manager), 1), (client, 0)):
        link = template.render(RequestContext(browser.get(LIST).wsgi_request)).strip()
        assert link == f'<a href="{LIST}">Approvals ({count})</a>'


def test_the_projects_permission_classes_guard_the_pages(alice, settings):
    url, browser = f"{LIST}{ask(alice)}/", Visitor(alice)
    settings.KIZUNA_TOOLS = {"PERMISSION_CLASSES": ["rest_framework.permissions.IsAdminUser"]}
    assert {browser.get(each).status_code for each in (LIST, url, f"{url}history.csv")} == {403}
    assert (browser.submit(url, answer="approve").status_code, effects()) == (403, [])
    alice.is_staff = True
    alice.save()
    assert (browser.submit(url, answer="approve").status_code, effects()) == (302, ["job"])


def test_a_project_overrides_a_block(alice, settings, tmp_path):
    (folder := tmp_path / "kizuna_tools/approvals").mkdir(parents=True)
    (folder / "base.html").write_text(
        '{% extends "kizuna_tools/approvals/base.html" %}{% block header %}Our header{% endblock %}'
    )
    settings.TEMPLATES = [{**settings.TEMPLATES[0], "DIRS": [tmp_path]}]
    record_id = ask(alice)
    shown = Visitor(alice).get(LIST).text
    assert "Our header" in shown
    assert record_id in shown
