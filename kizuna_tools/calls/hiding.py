"""Take hidden fields out of what the model reads. `input.guards` refuses input that would get at them."""

import re
from collections.abc import Iterator
from dataclasses import replace
from statistics import mode
from typing import Any

from kizuna_tools.calls.secrets import HIDDEN, MAX_DEPTH, TOO_DEEP, Secrets
from kizuna_tools.catalog.hidden import HiddenFields, Path, is_sentence, plain
from kizuna_tools.files import Table

WITHHELD = "[withheld: this text may hold fields that are hidden from the model]"
# A value of this form is no ordinary word, so wherever else it turns up, as in a link, it is the same secret.
_MIN_TOKEN = 16
_TOKEN = re.compile(rf"[A-Za-z0-9_.+/=$-]{{{_MIN_TOKEN},}}")
_CONTAINERS = (dict, list, tuple)
_SCALARS = frozenset((str, int, float, bool, type(None)))

# Where text uses a name for a field: as a key in JSON, YAML or a form, and in XML or an HTML table.
_LABEL = re.compile(
    r"""(?:^[ \t-]{0,80}(?:export )?|["'{&])([\w.-]{1,80})["']?[ \t]?[:=]"""
    r"""|<([\w:.-]{1,80})[ >]| ([\w:.-]{1,80})=["']"""
    r"""|<field name="(\w{1,80})"|<th\b[^<>]{0,200}>([^<]{1,80})""",
    re.MULTILINE,
)
_CELL_BREAK = re.compile(r"[,;\t|]")
_COLUMN_NAME = re.compile(r"[^\W\d][^@]*\Z")
_HEADER_LINES = 10
_HEADER_WORDS = 3


class Hiding:
    """Removes the fields in `hide`, and writes `[hidden]` for secrets, also where their values recur."""

    def __init__(self, fields: HiddenFields, input: Any = None) -> None:
        self.fields, self._given = fields, input
        self._input = Secrets(fields.redact, input, reveal=fields.reveal)
        self._tokens: dict[str, set[str]] = {}
        """Those that were taken out, by how they begin."""

    def changes(self, value: Any) -> bool:
        """Say whether anything may have to be taken out. This is quick, and most results hide nothing."""
        names: set[Any] = set()
        pending: list[Any] = [[value, self._given]]  # A secret of the input may recur anywhere.
        while pending:
            items = pending.pop()
            if isinstance(items, dict):
                names.update(items)
                items = items.values()
            if not _SCALARS.issuperset(map(type, items)):
                pending += [item for item in items if isinstance(item, _CONTAINERS)]
        return any(map(self.fields.may_cover, map(str, names)))

    def remove(self, value: Any, *, keep_messages: bool = False) -> Any:
        """Return a value without hidden fields. `keep_messages` keeps what an error says about them."""
        if isinstance(value, str):
            return WITHHELD if self.withholds(value) else self.scrub(value)
        if self.changes(value):
            value = self._without(value, (), 0, keep_messages)
        return self.scrub(value)

    def without_columns(self, table: Table) -> Table:
        """Return a table without its hidden columns, if its layout shows where their values are.

        Otherwise it is left as it is, for `withholds` to find. That is so if the first column is hidden,
        since each row may then be a name and its values.
        """
        names = table.columns
        hidden = {at for at, name in enumerate(names) if self.withholds(name) or self.fields.masks((name,))}
        if not hidden or 0 in hidden or not all(map(_COLUMN_NAME.match, names)):
            return table
        if not table.rows or any(len(row) > len(names) for row in table.rows):
            return table
        for cell in (cell for row in table.rows for at in hidden for cell in row[at : at + 1]):
            self._keep_token(cell)
        columns, *rows = [[c for at, c in enumerate(row) if at not in hidden] for row in (names, *table.rows)]
        return replace(table, columns=columns, rows=rows)

    def withholds(self, text: str) -> bool:
        """Say whether text may hold a hidden field. Such text is withheld whole."""
        if self.fields.is_declared and ("\0" in text or "\ufffd" in text):
            return True  # It is not in the encoding that it was read in, so its names cannot be checked.
        text, names = text.replace("\0", ""), self.fields.removed_names
        if names and not names.isdisjoint(map(plain, set(re.findall(r"[\w-]+", text)))):
            return True
        return any(plain(name) in names or self.fields.masks((name,)) for name in set(_labels(text)))

    def scrub(self, value: Any, depth: int = 0) -> Any:
        """Replace the input's secrets, and the tokens that `remove` took out, wherever they are."""
        if not (self._tokens or self._input.has_values):
            return value
        if isinstance(value, str):
            return self._input.scrub(self._without_tokens(value))
        if not isinstance(value, _CONTAINERS):
            return value
        if depth > MAX_DEPTH:
            return TOO_DEEP
        if isinstance(value, dict):
            # An input's secret may be an ordinary word, which must not rename a field.
            return {self._without_tokens(str(k)): self.scrub(v, depth + 1) for k, v in value.items()}
        return [self.scrub(item, depth + 1) for item in value]

    def _without_tokens(self, text: str) -> str:
        return _TOKEN.sub(self._scrubbed, text) if self._tokens else text

    def _scrubbed(self, found: re.Match[str]) -> str:
        """Hide the tokens in a word. One may be part of a longer word, as in `ticket-TOKEN.pdf`."""
        word = found[0]
        starts = (word[at : at + _MIN_TOKEN] for at in range(len(word)))
        tokens = {token for start in starts for token in self._tokens.get(start, ())}
        for token in sorted(tokens, key=len, reverse=True):
            word = word.replace(token, HIDDEN)
        return word

    def _without(self, value: Any, path: Path, depth: int, keep_messages: bool) -> Any:
        if not isinstance(value, _CONTAINERS):
            return value
        if depth > MAX_DEPTH:
            return TOO_DEEP
        if not isinstance(value, dict):
            return [self._without(item, path, depth + 1, keep_messages) for item in value]
        kept = {}
        for name, item in value.items():
            here = (*path, str(name))
            is_hidden = self.fields.may_cover(here[-1]) and self.fields.covers(here, item)
            if not is_hidden or (keep_messages and self._is_about(here, item)):
                kept[name] = self._without(item, here, depth + 1, keep_messages)
                continue
            self._keep_token(item)
            if not self.fields.removes(here):
                kept[name] = HIDDEN
        return kept

    def _keep_token(self, value: Any) -> None:
        if isinstance(value, str) and _TOKEN.fullmatch(value):
            self._tokens.setdefault(value[:_MIN_TOKEN], set()).add(value)

    def _is_about(self, path: Path, value: Any) -> bool:
        """Say whether a hidden field of a validation error holds messages about it, and not its value."""
        return _is_messages(value) or (is_sentence(value) and not self.fields.names(path[-1]))


def _labels(text: str) -> Iterator[str]:
    """Yield the names that text gives to fields or columns. A sentence about passwords has none."""
    for found in _LABEL.finditer(text):
        yield found[found.lastindex or 0]
    rows = [_CELL_BREAK.split(line) for line in text.split("\n", _HEADER_LINES)[:_HEADER_LINES]]
    # A title may come before the header, which is the first row that is as wide as most.
    width = mode([len(row) for row in rows if len(row) > 1] or [1])
    header = next(index for index, row in enumerate(rows) if len(row) >= width)
    words = _HEADER_WORDS if width > 1 else 1
    yield from (cell for cell in rows[header] if len(cell) <= 80 and 0 < len(cell.split()) <= words)
    # In a table of two columns, each row may be a name and its value.
    yield from (row[0] for row in rows if len(row) == 2 and len(row[0]) <= 80 and len(row[0].split()) == 1)


def _is_messages(value: Any, depth: int = 0) -> bool:
    """Say whether a value has the form of DRF's errors: lists of messages, perhaps within objects."""
    if isinstance(value, dict) and depth < MAX_DEPTH:
        is_detail = depth > 0 and value.keys() == {"message", "code"}
        return is_detail or all(_is_messages(item, depth + 1) for item in value.values())
    is_list = isinstance(value, list) and depth < MAX_DEPTH
    return is_list and all(isinstance(item, str) or _is_messages(item, depth + 1) for item in value)
