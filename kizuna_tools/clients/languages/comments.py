"""Help text, made safe for a comment."""

import re
import textwrap
import unicodedata

_WIDTH = 100


def lines_of(text: str) -> list[str]:
    """Without the characters that end a line for some compilers, or reorder it for a reader."""
    lines = ("".join(map(_visible, line)) for line in text.strip().splitlines())
    return [part for line in lines for part in textwrap.wrap(line, _WIDTH, break_long_words=False) or [""]]


def block_comment(text: str, indent: int) -> str:
    """With the line break and indent after it. Kotlin's comments nest, and `@` may start a directive."""
    lines = [re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<!\w)(?=@)", r"\\", line) for line in lines_of(text)]
    margin = "\n" + " " * indent
    if len(lines) < 2:
        return f"/** {lines[0]} */{margin}" if lines else ""
    return margin.join(["/**", *(f" * {line}".rstrip() for line in lines), " */", ""])


def _visible(character: str) -> str:
    return " " if unicodedata.category(character) in ("Cc", "Cf", "Cs") else character
