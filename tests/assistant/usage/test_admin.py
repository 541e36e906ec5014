import re
from datetime import date

import pytest
from django.contrib.staticfiles import finders
from django.utils.html import strip_tags

from kizuna_tools.assistant.models import DailyUsage

URL = "/admin/kizuna_assistant/dailyusage/"
MILLION = 1_000_000


@pytest.fixture
def used(helper, alice):
    def add(day, model="claude-haiku-4-5", **fields):
        fields = {"owner": alice, "provider": "anthropic", "requests": 1000, **fields}
        DailyUsage.objects.create(
            digest=str(DailyUsage.objects.count()), day=date(2026, 3, day), model=model, **fields
        )

    return add


def summary(client, query="", **options):
    page = client.get(URL + query, **options).content.decode()
    section = page.partition('class="kizuna-usage"')[2].partition("</section>")[0]
    return re.findall(r'height="([\d.]+)%"', section), " ".join(strip_tags(section).split())


def test_the_page_charts_the_days_and_prices_each_kind_of_token(admin_client, used):
    # Haiku 4.5 costs $1, $5, $0.10 and $1.25 for a million of each.
    kinds = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
    used(1, **dict.fromkeys(kinds, MILLION))
    used(3, "<b>mine</b>", provider="ollama", input_tokens=MILLION, owner=None)

    heights, text = summary(admin_client)

    assert heights[-3:] == ["100.00", "0.00", "25.00"]
    assert "claude-haiku-4-5 1,000 4,000,000 US$7.35" in text
    assert "&lt;b&gt;mine&lt;/b&gt; 1,000 1,000,000 No known price Total 2,000 5,000,000 US$7.35" in text
    assert "Total 1,000 4,000,000" in summary(admin_client, "?q=alice")[1]


def test_each_person_has_a_total_and_a_whole_name_finds_nobody_else(admin_client, used, person):
    member, other = person("member"), person("other-member")
    used(1, owner=member, input_tokens=MILLION), used(2, owner=member, output_tokens=MILLION)
    used(1, owner=other, input_tokens=3 * MILLION), used(1, owner=None, input_tokens=5)

    by_person = summary(admin_client)[1].partition("Person Requests Tokens Estimated cost ")[2]

    assert by_person.startswith(
        "other-member 1,000 3,000,000 US$3.00 member 2,000 2,000,000 US$6.00 (deleted account) 1,000 5 "
    )
    assert "Total 2,000 2,000,000 US$6.00" in summary(admin_client, "?q=member")[1]
    assert "Total 3,000 5,000,000" in summary(admin_client, "?q=memb")[1]
    assert summary(admin_client, "?q=other-member&day__day=2&day__month=3&day__year=2026")[1] == ""


def test_the_page_has_its_style_sheets(admin_client):
    sheets = re.findall(r'"/static/(kizuna_tools/[^"]+)"', admin_client.get(URL).content.decode())

    assert sheets
    assert all(map(finders.find, sheets))


def test_many_small_requests_are_not_priced_as_one_long_one(admin_client, used):
    used(1, "claude-sonnet-4-5", input_tokens=MILLION)

    assert "US$3.00" in summary(admin_client)[1]


def test_a_project_can_give_its_own_prices(admin_client, used, settings):
    settings.KIZUNA_TOOLS = {"MODEL_PRICES": {"mine": {"input": 2, "output": 10.5, "cache_read": 1}}}
    used(1, "mine", input_tokens=MILLION, output_tokens=MILLION, cache_read_tokens=MILLION)

    assert "US$13.50" in summary(admin_client)[1]


def test_it_shows_only_the_requests_tenant(admin_client, used, settings):
    settings.KIZUNA_TOOLS = {"TENANT": "tests.assistant.usage.test_ledger.tenant_in_header"}
    used(1, "ours", tenant="acme")
    used(1, "theirs", tenant="other")

    page = admin_client.get(URL, headers={"X-Tenant": "acme"}).content.decode()

    assert ("ours" in page, "theirs" in page) == (True, False)


def test_it_needs_the_permission_and_changes_nothing(client, admin_client, used, person):
    assert admin_client.get(URL).status_code == 200
    used(1)
    client.force_login(person("clerk", is_staff=True))

    assert client.get(URL).status_code == admin_client.post(f"{URL}0/delete/").status_code == 403
