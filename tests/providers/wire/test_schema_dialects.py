"""An output schema is enforced where the service can, and never sent in a form that it refuses."""

import pytest

from tests.providers.asking import sent_by

TEXT = {"type": "string"}


def record(required=None, **properties):
    required = list(properties) if required is None else required
    return {"type": "object", "properties": properties, "required": required}


def closed(required=None, **properties):
    return {**record(required, **properties), "additionalProperties": False}


def nested(depth):
    return record(inner=nested(depth - 1)) if depth else TEXT


async def for_openai(schema):
    """The strict schema sent, or `None` if it went as it is."""
    format = (await sent_by("responses", output_schema=schema)).body["text"]["format"]
    return format["schema"] if format["strict"] else None


async def for_anthropic(schema):
    config = (await sent_by("anthropic", output_schema=schema)).body.get("output_config")
    return config and config["format"]["schema"]


async def test_openai_gets_closed_objects_with_every_property_required():
    count = {"type": "integer", "minimum": 0}
    schema = record(
        ["n"], n=count, default={**TEXT, "default": "x"}, u={"oneOf": [TEXT, record(a=TEXT)]}
    )
    assert await for_openai(schema) == closed(
        n=count,
        default={**TEXT, "description": '{"default":"x"}'},
        u={"anyOf": [TEXT, closed(a=TEXT)]},
    )


async def test_anthropic_reads_in_a_description_the_bounds_that_it_cannot_enforce():
    schema = record([], n={"type": "integer", "minimum": 0, "description": "Count."})
    described = {"type": "integer", "description": 'Count. {"minimum":0}'}
    assert await for_anthropic(schema) == closed([], n=described)


async def test_only_openai_enforces_recursion():
    node = record(children={"type": "array", "items": {"$ref": "#/$defs/Node", "title": "Child"}})
    schema = {"$ref": "#/$defs/Node", "$defs": {"Node": node}}
    item = (await for_openai(schema))["properties"]["children"]["items"]
    assert item == {"title": "Child", "anyOf": [{"$ref": "#/$defs/Node"}]}
    assert await for_anthropic(schema) is None


@pytest.mark.parametrize(
    "value",
    [
        {"type": "object"},
        {"type": "object", "additionalProperties": TEXT},
        {"type": "array"},
        {"type": "array", "prefixItems": [TEXT], "items": False},
        {**TEXT, "not": {"const": "x"}},
        record(["missing"], a=TEXT),
        record([], next={"$ref": "#"}),
        {"description": "Anything"},
        True,
    ],
    ids=str,
)
async def test_what_neither_service_can_say_is_not_enforced(value):
    assert await for_openai(record(value=value)) is None
    assert await for_anthropic(record(value=value)) is None


@pytest.mark.parametrize(
    "value",
    [
        {**TEXT, "minLength": 1},
        {**TEXT, "format": "uri"},
        {**TEXT, "pattern": "^(?!x)"},
        {"enum": list(range(1001))},
        nested(10),
    ],
    ids=["length", "format", "lookaround", "enum", "depth"],
)
async def test_what_is_past_openais_rules_is_not_strict(value):
    assert await for_openai(record(value=value)) is None
    assert await for_anthropic(record(value=value)) is not None


@pytest.mark.parametrize(
    ("most", "value", "required"), [(24, TEXT, []), (16, {"type": ["string", "null"]}, None)]
)
async def test_anthropics_limits_on_optional_and_union_properties_are_kept(most, value, required):
    def schema(count):
        return record(required, **{f"p{n}": value for n in range(count)})

    assert await for_anthropic(schema(most)) is not None
    assert await for_anthropic(schema(most + 1)) is None
