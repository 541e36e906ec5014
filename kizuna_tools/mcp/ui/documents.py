"""Write the HTML of a page. A host loads it in a sandbox with no server, so it holds its own scripts."""

import re
from functools import cache, lru_cache
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import urlsplit

from django.contrib.staticfiles import finders
from django.core.exceptions import ImproperlyConfigured
from django.template import Context, Engine
from django.template.loader import render_to_string
from django.utils.html import format_html
from django.utils.safestring import SafeString, mark_safe
from django.utils.translation import get_language, get_language_bidi

from kizuna_tools.dispatch.response import is_web_url

_HERE = Path(__file__).resolve().parent
# The widget's files are read by their paths, since a project that serves only MCP does not install its app.
_WIDGET = _HERE.parents[1] / "assistant"
_STYLES = ("layout.css", "messages.css", "calls.css", "tables.css")

_HEAD = re.compile(r"(\s|<![^>]*>|<html[^>]*>)*<head(\s[^>]*)?>", re.IGNORECASE)
_DOCTYPE = re.compile(r"^\s*<!doctype[^>]*>", re.IGNORECASE)
_IMPORT = re.compile(r'^import (\w+|\{[^}]*\}) from "(.*)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=(?:async function|function|class|const) (\w+))", re.MULTILINE)
_DEFAULT_EXPORT = re.compile(r"^export \{ (\w+) as default \};$", re.MULTILINE)


def from_template(name: str) -> str:
    """Render a project's template. It gets no request, since a host may keep one copy for everybody."""
    return _with_bridge(render_to_string(name))


def own_page() -> str:
    """Render the page for rich results and tables, in the active language."""
    return _own_page(get_language())


@lru_cache(maxsize=8)
def _own_page(language: str | None) -> str:
    libraries = {name: f"django.templatetags.{name}" for name in ("i18n", "static")}
    engine = Engine(dirs=[str(_HERE), str(_WIDGET / "templates")], libraries=libraries)
    styles = "".join(_read(_WIDGET / "static/kizuna_tools/chat" / name) for name in _STYLES)
    context = {"styles": _inline(styles), "script": _inline(_linked(_HERE / "result.js"))}
    return _with_bridge(engine.get_template("result.html").render(Context(context)))


def static_text(path: str) -> SafeString:
    """Return a static script or stylesheet as the content of its element."""
    if not (found := finders.find(path)):
        raise ImproperlyConfigured(f"kizuna_inline found no static file “{path}”.")
    return _inline(Path(found).read_text(encoding="utf-8"))


def _inline(source: str) -> SafeString:
    """Escape what would end a script or style element early, in a way that leaves the meaning as it is."""
    source = re.sub(r"<(?=/?script)", r"\\x3C", source, flags=re.IGNORECASE)
    return mark_safe(re.sub(r"</(?=style)", r"<\\/", source, flags=re.IGNORECASE))


def _with_bridge(html: str) -> str:
    """Put `bridge.js` before any script of a document, or make a document of a fragment."""
    script = format_html("<script>{}</script>", _inline(_read(_HERE / "bridge.js")))
    if head := _HEAD.match(html):
        return html[: head.end()] + script + html[head.end() :]
    start = '<!DOCTYPE html><html lang="{}" dir="{}"><head><meta charset="utf-8">{}</head>'
    direction = "rtl" if get_language_bidi() else "ltr"
    return format_html(start, get_language() or "en", direction, script) + _DOCTYPE.sub("", html)


def _linked(entry: Path) -> str:
    """Join one of the library's modules and its imports into one script, in which each is a function."""
    names: dict[Path, str] = {}
    definitions = []

    def define(path: Path) -> str:
        def imported(found: re.Match[str]) -> str:
            taken = found[1] if found[1].startswith("{") else f"{{ default: {found[1]} }}"
            return f"const {taken} = {define((path.parent / found[2]).resolve())};"

        if path not in names:
            names[path] = f"module{len(names)}"
            source = _IMPORT.sub(imported, _read(path))
            exports = [*_EXPORT.findall(source), *(f"default: {n}" for n in _DEFAULT_EXPORT.findall(source))]
            source = _DEFAULT_EXPORT.sub("", _EXPORT.sub("", source))
            body = f"{source}\nreturn {{ {', '.join(exports)} }};"
            definitions.append(f"const {names[path]} = (() => {{\n{body}\n}})();")
        return names[path]

    define(entry)
    return "\n".join(definitions)


@cache
def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")


def origins_loaded_by(html: str) -> list[str]:
    """Return the origins of the scripts, stylesheets and media that a document names."""
    parser = _Sources()
    parser.feed(html)
    return sorted(parser.origins)


class _Sources(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.origins: set[str] = set()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        address = dict(attrs).get("href" if tag == "link" else "src") or ""
        if tag != "iframe" and is_web_url(address):
            self.origins.add(f"{urlsplit(address).scheme}://{urlsplit(address).netloc}")
