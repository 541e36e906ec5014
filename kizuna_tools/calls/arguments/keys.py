"""Refusals about the keys of an object."""

from collections.abc import Iterable, Sequence

from kizuna_tools.catalog.names import did_you_mean, listing
from kizuna_tools.values.problems import Refusal

MAX_NAMED = 5
ONE_VALUE = "The filter “{}” takes one value, not a list. Make one call for each."

Path = tuple[str | int, ...]


def dotted(path: Path) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step[:200]}" for step in path).lstrip(".")


def unknown(kind: str, path: Path, keys: Sequence[str], known: Iterable[str]) -> Refusal:
    known = list(known)
    where = f" in {dotted(path)}" if path else ""
    found = [f"Unknown {kind} “{key[:200]}”{where}.{did_you_mean(key, known)}" for key in keys[:MAX_NAMED]]
    choices = f"It takes: {listing(known, 40)}." if known else "It takes none."
    return Refusal(400, f"{' '.join(found)} {choices}")


def given_twice(path: Path, alias: str) -> Refusal:
    return Refusal(400, f"{dotted((*path, alias))} is given twice, under two spellings. Send “{alias}” only.")
