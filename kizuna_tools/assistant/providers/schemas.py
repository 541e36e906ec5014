"""Tool schemas that every provider accepts.

Servers such as llama.cpp and vLLM compile a schema to a grammar. A long `maxLength`, a pattern in Python's
dialect or a 64-bit bound makes that fail, for all the tools of the request. So such limits are put in words.
The view enforces them either way.
"""

import json
from typing import Any

_MAX_REPEATS = 255
_MAX_BOUND = 2**31
_REPEATS = {"maxItems", "maxLength", "minItems", "minLength"}
_BOUNDS = {"exclusiveMaximum", "exclusiveMinimum", "maximum", "minimum"}


def portable(schema: Any) -> Any:
    if isinstance(schema, list):
        return list(map(portable, schema))
    if not isinstance(schema, dict):
        return {} if schema else {"not": {}}  # Ollama cannot read the schemas `true` and `false`.
    result: dict[str, Any] = {}
    notes = []
    for key, value in schema.items():
        if key in ("$defs", "properties"):
            result[key] = {name: portable(inner) for name, inner in value.items()}
        elif key == "additionalProperties" and isinstance(value, bool):
            result[key] = value
        elif key in ("additionalProperties", "allOf", "anyOf", "items", "oneOf", "prefixItems"):
            result[key] = portable(value)
        elif _breaks_grammars(key, value):
            notes.append(f"{key}: {value if isinstance(value, str) else json.dumps(value)}")
        else:
            result[key] = value
    if notes:
        result["description"] = f"{schema.get('description', '')} ({', '.join(notes)})".lstrip()
    if "array" in result.get("type", ()):
        result.setdefault("items", {})  # OpenAI and Gemini refuse an array without.
    return result


def _breaks_grammars(key: str, value: Any) -> bool:
    if key in _REPEATS | _BOUNDS:
        limit = _MAX_REPEATS if key in _REPEATS else _MAX_BOUND
        return not isinstance(value, int | float) or abs(value) > limit
    return key == "pattern"
