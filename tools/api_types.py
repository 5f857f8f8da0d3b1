#!/usr/bin/env python3
"""Prints TypeScript types for an OpenAPI description's schemas, so that the pages are checked against it.

No field is optional, since the pages use these types for replies, which have every field.
"""

import argparse
import json
from pathlib import Path
from typing import Any

PRIMITIVES = {
    "integer": "number",
    "number": "number",
    "string": "string",
    "boolean": "boolean",
    "null": "null",
}
# These names are taken by the browser's own types, so they get a prefix.
BROWSER_TYPES = {"File", "Storage", "Report", "Request"}


def name_of(name: str) -> str:
    return f"Api{name}" if name in BROWSER_TYPES else name


def type_of(schema: dict[str, Any]) -> str:
    if "$ref" in schema:
        return name_of(schema["$ref"].rsplit("/", 1)[1])
    if "enum" in schema:
        return " | ".join(map(json.dumps, schema["enum"]))
    for key, sign in (("oneOf", " | "), ("allOf", " & ")):
        if key in schema:
            return sign.join(f"({type_of(part)})" for part in schema[key])
    kind = schema.get("type", "")
    if isinstance(kind, list):
        return " | ".join(type_of(schema | {"type": each}) for each in kind)
    if kind == "array":
        return f"({type_of(schema.get('items') or {})})[]"
    if "properties" in schema:
        return (
            "{" + "".join(f"{name}: {type_of(part)}; " for name, part in schema["properties"].items()) + "}"
        )
    if kind == "object":
        return f"Record<string, {type_of(schema.get('additionalProperties') or {})}>"
    return PRIMITIVES.get(kind, "unknown")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("description", type=Path)
    schemas = json.loads(parser.parse_args().description.read_text(encoding="utf-8"))["components"]["schemas"]
    for name, schema in schemas.items():
        print(f"type {name_of(name)} = {type_of(schema)};")


if __name__ == "__main__":
    main()
