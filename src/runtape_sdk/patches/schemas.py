"""The little that a search needs from JSON Schema."""

from typing import Any

from runtape_sdk.core.data import Json, JsonPath

_DEEPEST = 8


def simplified(schema: Any, root: Json | None = None, depth: int = 0) -> Json:
    """With references followed, the first branch of a union taken, and one `type`. What is malformed is left out."""
    if not isinstance(schema, dict) or depth > _DEEPEST:
        return {}
    root = schema if root is None else root
    plain: Json = {}
    if isinstance(reference := schema.get("$ref"), str):
        target: Any = root
        for key in reference.split("/")[1:]:
            target = target.get(key) if isinstance(target, dict) else None
        plain |= simplified(target, root, depth + 1)
    for union in ("anyOf", "oneOf", "allOf"):
        branches = [simplified(branch, root, depth + 1) for branch in _listed(schema.get(union))]
        plain |= next((branch for branch in branches if branch.get("type") != "null"), {})
        if allowed := [value for branch in branches for value in branch.get("enum", ())]:
            plain["enum"] = allowed
    kinds = [kind for kind in _listed(schema.get("type")) if isinstance(kind, str)]
    if kinds:
        plain["type"] = next((kind for kind in kinds if kind != "null"), "null")
    if allowed := [schema["const"]] if "const" in schema else _listed(schema.get("enum")):
        plain["enum"] = allowed
    plain |= {key: schema[key] for key in ("description", "pattern", "format") if isinstance(schema.get(key), str)}
    plain |= {key: schema[key] for key in ("minimum", "maximum") if isinstance(schema.get(key), int | float)}
    if schema.get("default") is not None:
        plain["default"] = schema["default"]
    if isinstance(properties := schema.get("properties"), dict):
        plain["properties"] = {name: simplified(inner, root, depth + 1) for name, inner in properties.items()}
        plain["required"] = [name for name in properties if name in _listed(schema.get("required"))]
    if "items" in schema:
        plain["items"] = simplified(schema["items"], root, depth + 1)
    return plain


def schema_at(schema: Json, path: JsonPath) -> Json:
    for key in path:
        schema = schema.get("items", {}) if isinstance(key, int) else schema.get("properties", {}).get(key, {})
    return schema


def allows(schema: Json, value: Any) -> bool:
    """Of a scalar."""
    if "enum" in schema:
        return value in schema["enum"]
    if type(value) not in (int, float):
        return True
    whole = schema.get("type") != "integer" or value == int(value)
    return bool(whole and schema.get("minimum", value) <= value <= schema.get("maximum", value))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
