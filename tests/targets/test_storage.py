import json
from dataclasses import dataclass
from datetime import date

import pytest
from django.utils.translation import gettext_lazy

from kizuna_tools import AppTarget, Button, ClientTarget, UrlTarget
from kizuna_tools.targets.storage import dump_card, load_card
from kizuna_tools.types import ActionCard

CARD = ActionCard(
    "Connect",
    "Choose.",
    (
        Button("a", "A", input={"n": 1}),
        Button("b", "B", "primary", target=UrlTarget("http://localhost/", headers={"K": "${env.KEY}"})),
        Button("c", "C", target=AppTarget("mail", "/c/", body="${input}")),
        Button("d", "D", target=ClientTarget("theme")),
    ),
    "laptop",
    "card-1",
)

# Rows in use hold this. It is never edited: a new format gets a sample of its own.
FORMAT_1 = """{
  "version": 1, "id": "card-1", "title": "Connect", "description": "Choose.", "assignee": "laptop",
  "buttons": [
    {"id": "a", "label": "A", "variant": "default", "input": {"n": 1}, "target": null},
    {"id": "b", "label": "B", "variant": "primary", "input": null, "target": {"type": "url",
      "url": "http://localhost/", "method": "GET", "query": {},
      "headers": {"K": "${env.KEY}"}, "body": null}},
    {"id": "c", "label": "C", "variant": "default", "input": null, "target": {"type": "app",
      "component": "mail", "path": "/c/", "method": "POST", "query": {}, "headers": {}, "body": "${input}"}},
    {"id": "d", "label": "D", "variant": "default", "input": null,
      "target": {"type": "client", "name": "theme"}}
  ]
}"""


def test_a_card_is_stored_whole_with_its_references_unresolved(configure):
    assert dump_card(CARD) == json.loads(FORMAT_1)


def test_the_first_stored_format_still_opens():
    assert load_card(json.loads(FORMAT_1)) == CARD


def test_lazy_text_and_dates_are_stored_as_a_response_would_write_them():
    card = ActionCard("When?", buttons=(Button("a", gettext_lazy("Then"), input={"on": date(2026, 1, 2)}),))
    assert load_card(json.loads(json.dumps(dump_card(card)))).buttons == (
        Button("a", "Then", input={"on": "2026-01-02"}),
    )


def test_a_target_that_could_not_be_restored_is_not_stored():
    @dataclass(frozen=True)
    class Own(ClientTarget):
        pass

    with pytest.raises(TypeError, match="not Own"):
        dump_card(ActionCard("x", buttons=(Button("a", "A", target=Own("theme")),)))
