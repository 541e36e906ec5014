"""Store an action card as JSON, with its buttons' inputs and targets.

Rows hold this format, so every later release has to open what an earlier one wrote.
"""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from kizuna_tools.targets.app import AppTarget
from kizuna_tools.targets.base import Target
from kizuna_tools.targets.client import ClientTarget
from kizuna_tools.targets.templates import plain
from kizuna_tools.targets.url import UrlTarget
from kizuna_tools.types import ActionCard, Button

VERSION = 1

_TYPES: dict[str, Any] = {"url": UrlTarget, "app": AppTarget, "client": ClientTarget}


def dump_card(card: ActionCard) -> dict[str, Any]:
    """Write a card as JSON. References stay unresolved, so no `${env…}` value is stored."""
    shown = card.to_json()
    buttons = [
        {**entry, "input": button.input, "target": button.target and _dump_target(button.target)}
        for entry, button in zip(shown["buttons"], card.buttons, strict=True)
    ]
    return dict(plain({**shown, "version": VERSION, "buttons": buttons}))


def load_card(data: Mapping[str, Any]) -> ActionCard:
    """Read a card that `dump_card` wrote."""
    if data["version"] != VERSION:
        raise ValueError(f"This card was stored in format {data['version']}, by a later release.")
    buttons = tuple(
        Button(each["id"], each["label"], each["variant"], each["input"], _load_target(each["target"]))
        for each in data["buttons"]
    )
    return ActionCard(data["title"], data["description"], buttons, data["assignee"], data["id"])


def _dump_target(target: Target) -> dict[str, Any]:
    for name, kind in _TYPES.items():
        # A subclass would come back as its parent, and do something else when pressed.
        if type(target) is kind:
            return {"type": name, **{f.name: getattr(target, f.name) for f in fields(_TYPES[name])}}
    raise TypeError(
        f"A button's target is a UrlTarget, AppTarget or ClientTarget, not {type(target).__name__}."
    )


def _load_target(data: Mapping[str, Any] | None) -> Target | None:
    if data is None:
        return None
    options = dict(data)
    target: Target = _TYPES[options.pop("type")](**options)
    return target
