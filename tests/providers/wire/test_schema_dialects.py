"""An output schema is enforced where the service can, and never sent in a form that it refuses."""

import pytest

from tests.providers.asking import every_protocol, sent_by
from thena import ToolSpec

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


async def parameters_sent(protocol, schema):
    (tool,) = (await sent_by(protocol, tools=(ToolSpec("f", "", schema),))).body["tools"]
    return tool.get("input_schema") or tool.get("function", tool)["parameters"]


@pytest.mark.parametrize("protocol", ["chat", "responses"])
async def test_every_array_goes_out_with_its_items(protocol):
    pair = {"type": "array", "prefixItems": [{"type": "array"}], "items": False}
    schema = {"properties": {"items": {"anyOf": [{"type": ["array", "null"]}]}, "pair": pair}}
    assert (await parameters_sent(protocol, schema))["properties"] == {
        "items": {"anyOf": [{"type": ["array", "null"], "items": {}}]},
        "pair": {"type": "array", "prefixItems": [{"type": "array", "items": {}}], "items": {}},
    }


@every_protocol
@pytest.mark.parametrize("keyword", ["anyOf", "oneOf"])
async def test_a_choice_at_the_root_of_a_tools_schema_becomes_one_object(protocol, keyword):
    def option(kind, name):
        properties = {"kind": {"enum": [kind]}, name: {"type": "string"}}
        return {"properties": properties, "required": ["kind", name]}

    choice = {keyword: [{"$ref": "#/$defs/Page"}, option("row", "table")]}
    shared = {"properties": {"title": {"type": "string"}}, "required": ["title"]}
    schema = {"allOf": [shared, choice], "$defs": {"Page": option("page", "url")}}
    sent = await parameters_sent(protocol, schema)
    assert sent.keys() == {"type", "properties", "required", "description"}
    assert sent["properties"].keys() == {"title", "kind", "url", "table"}
    assert sent["properties"]["kind"] == {"anyOf": [{"enum": ["page"]}, {"enum": ["row"]}]}
    assert set(sent["required"]) == {"title", "kind"}
    assert '"required":["kind","table"]' in sent["description"]
