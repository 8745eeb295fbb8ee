from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, NotRequired, Required, TypedDict

import pytest
from msgspec import Struct
from typing_extensions import TypeAliasType

from thena import DefinitionError, RunContext, tool

if TYPE_CHECKING:
    from decimal import Decimal


@dataclass
class Point:
    x: int


def test_postponed_annotations_name_the_types_of_their_module():
    @tool
    def move(to: Point, ctx: RunContext[Decimal]) -> Decimal: ...

    assert (move.bind({"to": {"x": "1"}}), move.context_parameter) == ({"to": Point(1)}, "ctx")


def test_postponed_annotations_name_local_types():
    class Leaf(Struct):
        value: int

    @dataclass
    class Tree:
        children: list[Tree | Leaf]

    class Garden:
        @dataclass
        class Bed:
            row: int

        @tool
        def plant(self, tree: Tree, bed: Bed): ...

    arguments = {"tree": {"children": [{"children": [{"value": 1}]}]}, "bed": {"row": 2}}

    assert Garden().plant.bind(arguments) == {"tree": Tree([Tree([Leaf(1)])]), "bed": Garden.Bed(2)}


def test_a_variant_made_later_keeps_what_local_names_meant():
    def declare():
        Context = TypeAliasType("Context", RunContext[Point])
        Points = TypeAliasType("Points", list[Point])

        @tool
        def draw(points: Points, ctx: Context): ...

        return draw

    variant = replace(declare(), name="sketch")

    assert variant.context_parameter == "ctx"
    assert variant.bind({"points": [{"x": 1}]}) == {"points": [Point(1)]}


def test_a_typed_dict_keeps_its_marks():
    class Loose(TypedDict, total=False):
        a: Required[int]
        b: int

    class Options(Loose):
        c: NotRequired[int]
        d: Annotated[NotRequired[int], "The last."]

    @tool
    def configure(options: Options): ...

    assert configure.schema["properties"]["options"]["required"] == ["a"]


def test_a_field_that_only_type_checkers_can_see_is_named():
    @dataclass
    class Bill:
        total: Decimal

    def pay(bill: Bill): ...

    with pytest.raises(DefinitionError, match=r"parameter 'bill'.*'Decimal' is not defined"):
        tool(pay)
