"""Shapes that are declared as a JSON Schema."""

import json

import jsonschema
import pytest

from thena import DefinitionError
from thena.schema.shape import Mismatch, shape_of

COUNT = {"type": "integer", "minimum": 0}


def shape(schema):
    return shape_of(schema, place="agent 'judge'")


def test_a_value_is_checked_and_not_converted():
    counts = shape({"type": "object", "properties": {"counts": {"type": "array", "items": COUNT}}})

    assert counts.read('{"counts": [1]}') == {"counts": [1]}
    with pytest.raises(Mismatch, match=r"'3' is not of type 'integer' - at `\$.counts\[1\]`"):
        counts.convert({"counts": [1, "3"]})


def test_a_long_value_makes_a_short_problem():
    with pytest.raises(Mismatch, match="is not of type 'integer'") as caught:
        shape(COUNT).convert("x" * 100_000)
    assert len(str(caught.value)) <= 600


def test_changing_the_dict_later_changes_nothing():
    schema = dict(COUNT)
    count = shape(schema)
    schema["minimum"] = 10

    assert (count.schema, count.convert(1)) == (COUNT, 1)


def test_the_dialect_is_the_one_that_the_schema_names():
    pair = shape({"$schema": "http://json-schema.org/draft-07/schema#", "items": [COUNT, COUNT]})

    with pytest.raises(Mismatch, match=r"\$\[1\]"):
        pair.convert([1, -1])


def test_references_are_inlined():
    schema = {
        "properties": {
            "a": {"$ref": "#/$defs/a~1b", "description": "The first."},
            "b": {"anyOf": [{"$ref": "#/definitions/count"}, {"$ref": "#/$defs/never"}]},
            "c": {"$ref": "#/properties/b/anyOf/0"},
            "$ref": {"default": {"$ref": "only data"}},
        },
        "$defs": {"a/b": COUNT, "never": False},
        "definitions": {"count": COUNT},
    }

    assert shape(schema).schema == {
        "properties": {
            "a": {**COUNT, "description": "The first."},
            "b": {"anyOf": [COUNT, {"not": {}}]},
            "c": COUNT,
            "$ref": {"default": {"$ref": "only data"}},
        }
    }


def test_properties_beside_a_reference_add_to_its_own():
    base = {"properties": {"a": COUNT}}
    schema = {"$ref": "#/$defs/base", "properties": {"b": COUNT}, "$defs": {"base": base}}

    assert shape(schema).schema == {"properties": {"b": COUNT}, "allOf": [base]}


def test_a_recursive_reference_is_written_out_once_and_then_kept():
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/Node"}, "count": COUNT}}

    schema = shape({"$ref": "#/$defs/Node", "$defs": {"Node": node}}).schema

    assert schema == {**node, "$defs": {"Node": node}}


def test_definitions_that_each_use_the_next_twice_do_not_blow_up():
    definitions = {
        f"d{n}": {"properties": {side: {"$ref": f"#/$defs/d{n + 1}"} for side in "ab"}}
        for n in range(30)
    }
    wrong = -1
    for _ in range(30):
        wrong = {"b": wrong}

    schema = shape({"$ref": "#/$defs/d0", "$defs": {**definitions, "d30": COUNT}}).schema

    assert len(json.dumps(schema)) < 300_000
    assert not jsonschema.Draft202012Validator(schema).is_valid(wrong)


@pytest.mark.parametrize(
    ("reference", "mark"), [("#count", {"$anchor": "count"}), ("urn:count", {"$id": "urn:count"})]
)
def test_a_reference_by_name_is_followed_and_left_as_it_is(reference, mark):
    schema = {"items": {"$ref": reference}, "$defs": {"count": COUNT | mark}}

    assert shape(schema).schema == schema
    with pytest.raises(Mismatch, match="minimum"):
        shape(schema).convert([-1])


@pytest.mark.parametrize("reference", ["#/$defs/missing", "other.json"])
def test_a_reference_that_leads_nowhere_is_refused_when_declared(reference):
    with pytest.raises(DefinitionError, match="is not in the schema"):
        shape({"items": {"$ref": "#/components/item"}, "components": {"item": {"$ref": reference}}})


def test_a_reference_to_another_document_is_not_fetched(tmp_path):
    other = tmp_path / "count.json"
    other.write_text(json.dumps(COUNT))

    with pytest.raises(DefinitionError, match="nothing is fetched"):
        shape({"items": {"$ref": other.as_uri()}})


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "str"},
        {"type": str},
        {"required": "name"},
        {"properties": {"name": "string"}},
        {"pattern": "("},
        {"$schema": 7},
    ],
)
def test_an_invalid_schema_is_refused_when_declared(schema):
    with pytest.raises(DefinitionError, match="agent 'judge': the JSON Schema is not valid"):
        shape(schema)
