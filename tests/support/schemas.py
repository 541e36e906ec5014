"""What Anthropic, OpenAI or an MCP client would refuse in a tool's definition."""

import json
import re

from jsonschema import Draft202012Validator


def faults_in(definition):
    if not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", definition.name):
        yield f"illegal name {definition.name}"
    root = definition.input_schema
    if root["type"] != "object" or root.keys() & {"oneOf", "anyOf", "allOf"}:
        yield "the root is not a plain object"
    for schema in filter(None, (root, definition.output_schema)):
        Draft202012Validator.check_schema(schema)
        yield from re.findall(r'"\$ref"|#/components/|"nullable": true', json.dumps(schema))
    for node in _nodes(root):
        yield from (k for k in node.get("properties", {}) if not re.fullmatch(r"[\w.-]{1,64}", k, re.ASCII))
        if "array" in node.get("type", "") and "items" not in node:
            yield "an array has no items"


def _nodes(schema):
    if isinstance(schema, dict):
        yield schema
        inner = (*schema.get("properties", {}).values(), *schema.get("anyOf", ()), *schema.get("oneOf", ()))
        for each in (*inner, schema.get("items"), schema.get("additionalProperties")):
            yield from _nodes(each)
