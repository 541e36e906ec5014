"""The words by which a tool is found. They come from what is declared, so no schema has to be built."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from kizuna_tools.catalog.names import snake_case
from kizuna_tools.catalog.routes import declared_model, plural_of, view_setting
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.runtime import internals

_MAX_CHOICES = 12
_MAX_TEXT_CHARS = 2000
# Chinese, Japanese and Thai have no spaces between words, so they are matched by pairs of characters.
_UNSPACED = re.compile(r"([\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]+)")
_CODE_WORDS = {"view", "set", "viewset", "api"}


@dataclass(frozen=True)
class SearchDocument:
    """The words by which a tool is found, with those that count most first."""

    subjects: tuple[str, ...]
    """The names of what it acts on."""
    action: str
    """What it does, if that is more than to list, get, create, update or delete."""
    place: str
    """Its key and path."""
    prose: str
    fields: str


def words_in(text: Any) -> list[str]:
    words: list[str] = []
    for index, part in enumerate(_UNSPACED.split(unicodedata.normalize("NFKC", str(text)))):
        if index % 2:
            words += [a + b for a, b in pairwise(part)] or [part]
        else:
            # The plural of an acronym is one word: `VLANs`.
            plain = re.sub(r"(?<=[A-Z]{2})s(?![a-z])", "S", part)
            words += filter(None, snake_case(plain).split("_"))
    return words


def document_for(tool: Tool) -> SearchDocument:
    view, options = tool.route.view, tool.options
    model, serializer = declared_model(tool.route), view_setting(tool.route, "serializer_class")
    group = [word for word in words_in(tool.group) if word not in _CODE_WORDS]
    segments = [each for each in (tool.path or "").split("/") if each and "{" not in each]
    last, is_own = tool.key.rpartition(".")[2], kind_of(tool)[0] == "other"
    own = last if is_own or not tool.route.actions else ""
    # An action of a viewset's own has a segment of its own, after that of its objects.
    names = [words_in(each) for each in (segments[:-1] if is_own else segments)[-1:]]
    names.append([word for word in words_in(view.__name__) if word not in _CODE_WORDS])
    if model and tool.route.actions:
        names += [words_in(model._meta.verbose_name), words_in(plural_of(model))]
    else:
        names.append(group)
    names += [[each] for name in names for each in _other_spellings(name)]
    handler = getattr(view, tool.route.action or tool.route.method.lower(), None)
    prose = [options.description, vars(view).get("__doc__"), _own_doc(handler), model and _model_doc(model)]
    return SearchDocument(
        subjects=tuple(dict.fromkeys(" ".join(name) for name in names if name)),
        action=_joined(
            words_in("" if own == tool.route.method.lower() else own), words_in(options.title or "")
        ),
        place=_joined(group, words_in(" ".join(segments)), [a + b for a, b in pairwise(group)]),
        prose=" ".join(words_in(" ".join(str(each) for each in prose if each)[:_MAX_TEXT_CHARS])),
        fields=_joined(words_in(" ".join(_field_names(model, serializer)))),
    )


def kind_of(tool: Tool) -> tuple[str, bool]:
    """Return a tool's kind, and whether it acts on many objects.

    The kind is `list`, `get`, `create`, `update`, `replace`, `delete` or `other`.
    """
    if tool.declared:
        return "other", False
    route = tool.route
    kind = {"POST": "create", "PATCH": "update", "PUT": "replace", "DELETE": "delete"}.get(route.method)
    if not route.actions:
        return kind or "list", False
    words = set(words_in(route.action))
    many = bool(words & {"bulk", "batch"})
    if words - {"bulk", "batch", "partial"} <= {"list", "retrieve", "create", "update", "destroy", "delete"}:
        return kind or ("get" if "retrieve" in words else "list"), many
    return "other", many


def _joined(*lists: list[str]) -> str:
    return " ".join(dict.fromkeys(word for words in lists for word in words))


def _other_spellings(words: list[str]) -> list[str]:
    """Spell a name as one word and as initials: `webhook` for `web hook`, `VM` for `virtual machine`."""
    return ["".join(words), "".join(word[0] for word in words)] if len(words) > 1 else []


def _own_doc(handler: Any) -> str | None:
    return None if getattr(handler, "__module__", "").startswith("rest_framework.") else handler.__doc__


def _model_doc(model: Any) -> str | None:
    # Django gives a model that has no docstring its signature as one.
    return None if (model.__doc__ or "").startswith(f"{model.__name__}(") else model.__doc__


def _field_names(model: Any, serializer: Any) -> Iterator[str]:
    listed = getattr(getattr(serializer, "Meta", None), "fields", None)
    names = {*listed} if isinstance(listed, list | tuple) else None
    yield from sorted(names or ())
    yield from internals.declared_fields(serializer)
    for field in model._meta.fields if model else ():
        if names is None or field.name in names:
            yield str(field.verbose_name)
            # Choices that a function gives may need the database.
            if isinstance(field.choices, list) and len(field.choices) <= _MAX_CHOICES:
                yield from (str(label) for _, label in field.flatchoices)
