"""Name the main objects of some tools, which are those that the most other objects are related to."""

from collections import Counter
from functools import lru_cache
from typing import Any

from django.utils import translation

from kizuna_tools.catalog.routes import declared_model
from kizuna_tools.catalog.tools import Tool

MAX_TOPICS = 40


@lru_cache(maxsize=32)
def topics_of(tools: tuple[Tool, ...]) -> list[str]:
    """Name what these tools are about, with the main things first.

    That is their groups if all can be listed. Otherwise it is their models, where their views declare one.
    """
    groups = Counter(tool.group for tool in tools)
    if len(groups) <= MAX_TOPICS:
        return sorted(groups, key=lambda name: (-groups[name], name))
    models = {tool: declared_model(tool.route) for tool in tools}
    names = {tool: _name(model) if model else tool.group for tool, model in models.items()}
    exposed = set(models.values()) - {None}
    weights: Counter[str] = Counter()
    for model in exposed:
        for related in _pointed_at(model) & exposed:
            weights.update([_name(model), _name(related)])
    # Nearly every kind of object has the six standard actions, so only the others tell them apart.
    weights.update(names[tool] for tool in tools if not tool.standard_action)
    counts = Counter(names.values())
    return sorted(counts, key=lambda name: (-weights[name], -counts[name], name))


def _name(model: Any) -> str:
    with translation.override(None):
        return str(model._meta.verbose_name)


def _pointed_at(model: Any) -> set[Any]:
    return {field.related_model for field in (*model._meta.fields, *model._meta.many_to_many)} - {model}
