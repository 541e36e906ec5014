"""Make legal names for tools and fields, and name them in messages, with hints for misspelt ones."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher, get_close_matches
from hashlib import sha256

from django.utils.text import slugify

MAX_CHARS = 64

_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_LEGAL_PROPERTY = re.compile(rf"[a-zA-Z0-9_.-]{{1,{MAX_CHARS}}}")

Path = tuple[str | int, ...]
"""The keys and indexes that lead to a value in the input."""


def snake_case(text: str) -> str:
    return re.sub(r"[\W_]+", "_", _HUMP.sub("_", text)).strip("_").lower()


def name_for(key: str) -> str:
    """Return a tool's name. It depends on the key alone, so adding a tool never renames another."""
    name = snake_case(key)
    return name if name.isascii() and 0 < len(name) <= MAX_CHARS else _marked(slugify(name), key)


def aliases_for(names: Iterable[str]) -> dict[str, str]:
    """Give each name a property key that every vendor accepts. A legal name is its own key."""
    names = list(names)
    taken = {name for name in names if _LEGAL_PROPERTY.fullmatch(name)}
    aliases = {name: name for name in taken}
    for name in sorted(set(names) - taken):
        alias = slugify(re.sub(r"\W+", "_", name))
        if alias in taken or not _LEGAL_PROPERTY.fullmatch(alias):
            alias = _marked(alias, name)
        taken.add(alias)
        aliases[name] = alias
    return {name: aliases[name] for name in names}


def digest(text: str, length: int = 8) -> str:
    return sha256(text.encode()).hexdigest()[:length]


def did_you_mean(wrong: str, known: Iterable[str]) -> str:
    """Return a question that names the near matches and starts with a space, or "" if there are none."""
    folded = {name.lower(): name for name in known}
    matches = get_close_matches(wrong[:200].lower(), folded, n=3)
    return f" Did you mean {' or '.join(f'“{folded[match]}”' for match in matches)}?" if matches else ""


def folded(name: str) -> str:
    """Return a name in a spelling that is the same for `isActive`, `is-active` and `is_active`."""
    return re.sub(r"[\s_-]", "", name).lower()


def is_near_miss(wrong: str, right: str) -> bool:
    """Say whether one name is a misspelling of another: a letter off, or two in a long name."""
    wrong, right = folded(wrong[:200]), folded(right)
    longer = max(len(wrong), len(right))
    if wrong == right or longer < 4 or abs(len(wrong) - len(right)) > 1:
        return wrong == right
    same = sum(block.size for block in SequenceMatcher(None, wrong, right).get_matching_blocks())
    return longer - same <= (1 if longer < 10 else 2)


def listing(names: Iterable[str], limit: int = 20) -> str:
    """Join names with commas, and count those past the limit."""
    names = list(names)
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def _marked(stem: str, original: str) -> str:
    """Add a digest of the original to a shortened name, so that two shortened names still differ."""
    mark = digest(original)
    return f"{stem[: MAX_CHARS - len(mark) - 1]}_{mark}".lstrip("_")


def dotted(path: Path) -> str:
    """Write a path as a model would, as in `body.lines[0].note`."""
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step[:200]}" for step in path).lstrip(".")
