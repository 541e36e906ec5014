"""Identifiers for names that may hold anything."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain, count

from kizuna_tools.catalog.names import snake_case

_SIGNS = {"-": "minus ", "+": "plus "}

# The types that the templates declare or use. A project's type by one of these names would hide them.
RESERVED_TYPES = frozenset(
    """
    AbortSignal Any ArithmeticException Array ArrayCodec AsyncGenerator AsyncThrowingStream BigDecimal Bool
    Boolean BooleanCodec Bundle ByteArray CallOf CallOptions Character CharacterSet Charsets Chunk ChunkReader
    ClientOptions Codable Codec Companion Data Decimal DecimalCodec Decoder DecodingError Dictionary Double
    DoubleCodec Element Encoder Equatable Error Event Exception Exclude Fields Flow Foundation
    FoundationNetworking Frame FrameReader HTTPURLResponse Hashable Headers HeadersInit HttpURLConnection
    IOException Indirect Int Iterable JSON JSONConvertible JSONDecoder JSONEncoder JSONModel JSONValue
    JsonArray JsonCodec JsonElement JsonNull JsonObject JsonParseException JsonParser JsonPrimitive Key
    KizunaBody KizunaClient KizunaError KizunaException KizunaFile List Locale LocalizedError Long LongCodec
    Map MapCodec Maybe Misfit Model NSObject Nothing NullableCodec Number NumberFormatException Object Of
    Optional Outline Partial Pick Promise Protocol Record Regex Response Result RowOf Self Sendable Sequence
    Set SpecificTool StreamEvent StreamItem String StringBuilder StringCodec Suppress Swift Task TextDecoder
    ToolCallQuestion ToolCallRecord ToolCallState ToolEvent ToolInput ToolKey ToolOutput Tools Type TypeError
    UInt32 UInt8 URI URL URLEncoder URLRequest URLResponse URLSearchParams URLSession URLSessionConfiguration
    URLSessionDataDelegate URLSessionDataTask URLSessionTask UTF8 Unit Unknown UnknownEvent Unrecognized Value
    Void Wrapped
    """.split()  # noqa: SIM905
)


def pascal_case(text: str) -> str:
    return _legal("".join(word.capitalize() for word in _words(text)))


def camel_case(text: str) -> str:
    first, *rest = _words(text)
    return _legal(first + "".join(word.capitalize() for word in rest))


def members_for(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """A different identifier for each name. One that is already its own identifier keeps it."""
    names, pool = list(names), Pool(taken)
    order = sorted(range(len(names)), key=lambda index: camel_case(names[index]) != names[index])
    members = {index: pool.claim(camel_case(names[index])) for index in order}
    return [members[index] for index in range(len(names))]


class Pool:
    """Names that differ by more than case, since on the JVM each type is a file."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = {name.casefold() for name in taken}

    def claim(self, name: str) -> str:
        numbered = (f"{name}{number}" for number in count(2))
        free = next(each for each in chain([name], numbered) if each.casefold() not in self._taken)
        self._taken.add(free.casefold())
        return free


def _words(text: str) -> list[str]:
    signed = re.sub(r"^[-+]", lambda sign: _SIGNS[sign[0]], text)
    return (snake_case("".join(_letters(signed))) or ("value" if text else "empty")).split("_")


def _letters(text: str) -> Iterator[str]:
    """Accents go, and letters of other scripts stay."""
    for character in unicodedata.normalize("NFKC", text):
        plain = unicodedata.normalize("NFD", character)[0]
        yield plain if plain.isascii() else character if _is_letter(character) else " "


def _is_letter(character: str) -> bool:
    """Or a digit. Compilers differ in which Unicode they know, so this keeps to an old one."""
    if character.isascii():
        return character.isalnum()
    return character <= "\uffff" and unicodedata.ucd_3_2_0.category(character) in ("Lu", "Ll", "Lo")


def _legal(name: str) -> str:
    return f"_{name}" if name[0].isdigit() else name
