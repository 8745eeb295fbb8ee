import datetime
import enum
import json
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import InitVar, dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Final, Generic, Literal, NamedTuple, NewType, TypedDict, TypeVar

import jsonschema
import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Meta, Struct
from typing_extensions import TypeAliasType

from thena import DefinitionError
from thena.schema.shape import MAX_DEPTH, Mismatch, shape_of

Item = TypeVar("Item")
Many = TypeAliasType("Many", list[Item], type_params=(Item,))


@dataclass
class Circle:
    """A round thing."""

    radius: float


@dataclass
class Square:
    side: float


@dataclass
class Ring:
    radius: float
    hole: float = 0


@dataclass
class Drawing:
    shapes: list[Circle | Square]
    file: Path = Path("out.svg")
    tags: list[str] = field(default_factory=list)


class Cat(Struct, tag="cat", rename="camel"):
    first_name: str
    lives: int = 9


class Dog(Struct, tag="dog", rename="camel", forbid_unknown_fields=True):
    first_name: str
    breed: str | msgspec.UnsetType = msgspec.UNSET


class Verdict(TypedDict):
    reasons: list[str]
    approved: bool


class Person(pydantic.BaseModel, strict=True):
    name: Annotated[str, pydantic.Field(min_length=1, alias="fullName")]
    born: datetime.date | None = None


class Team(pydantic.BaseModel):
    kind: Literal["team"] = "team"
    members: list[Person]


@pydantic.dataclasses.dataclass
class Age:
    years: int = pydantic.Field(ge=0)


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Speed(enum.Enum):
    HALF = 0.5
    FULL = 1.0


class Entry(NamedTuple):
    file: Path
    line: int


@dataclass
class Page(Generic[Item]):
    items: list[Item]


@dataclass
class Add:
    left: "Add | Multiply | int"
    right: "Add | Multiply | int"
    operator: Literal["+", "plus"]


@dataclass
class Multiply:
    left: "Add | Multiply | int"
    right: "Add | Multiply | int"
    operator: Literal["*", "times"]


ADA = Person(fullName="Ada", born=datetime.date(1815, 12, 10))
ADA_AS_JSON = {"fullName": "Ada", "born": "1815-12-10"}
NOON = datetime.datetime(2024, 5, 1, 12, tzinfo=datetime.UTC)


def shape(declared):
    return shape_of(declared, place="agent 'judge'")


def nested(levels):
    value = []
    for _ in range(levels - 1):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("hint", "value", "expected"),
    [
        (int, 3, 3),
        (NewType("UserId", int), 3, 3),
        (Final[int], 3, 3),
        (object, {"a": [1]}, {"a": [1]}),
        (Path, "a/b", Path("a/b")),
        (Path | None, None, None),
        (datetime.date, "2024-05-01", datetime.date(2024, 5, 1)),
        (datetime.datetime, "2024-05-01T12:00:00Z", NOON),
        (Annotated[datetime.datetime, Meta(tz=True)], "2024-05-01T12:00:00Z", NOON),
        (datetime.date | str, "soon", "soon"),
        (uuid.UUID, str(uuid.UUID(int=1)), uuid.UUID(int=1)),
        (Decimal, "0.10", Decimal("0.10")),
        (Colour, "red", Colour.RED),
        (Speed, 0.5, Speed.HALF),
        (Literal[Colour.RED], "red", Colour.RED),
        (Literal["a", 1, None], 1, 1),
        (tuple[int, Path], [1, "a"], (1, Path("a"))),
        (set[int], [1, 2], {1, 2}),
        (Sequence[Circle], [{"radius": 1}], [Circle(1)]),
        (Iterable[int], [1], [1]),
        (Mapping[int, Circle], {"1": {"radius": 2}}, {1: Circle(2)}),
        (list[int] | list[str], ["1"], ["1"]),
        (TypedDict("Headers", {"content-type": str}), {"content-type": "a"}, {"content-type": "a"}),
        (Many[Circle | Square], [{"side": 1}], [Square(1)]),
        (Entry, ["a.py", 3], Entry(Path("a.py"), 3)),
        (Page[Circle | Square], {"items": [{"side": 1}]}, Page([Square(1)])),
        (Verdict, {"reasons": [], "approved": True}, {"reasons": [], "approved": True}),
        (Drawing, {"shapes": [{"side": 2}, {"radius": 1}]}, Drawing([Square(2), Circle(1)])),
        (Circle | Ring, {"radius": 2, "hole": 1}, Ring(2, 1)),
        (Circle | Ring, {"radius": 2}, Circle(2)),
        (Circle | dict[str, int], {"other": 2}, {"other": 2}),
        (Cat | Dog, {"type": "dog", "firstName": "Rex"}, Dog("Rex")),
        (Cat | Circle | Person | str, ADA_AS_JSON, ADA),
        (list[Person | None], [ADA_AS_JSON, None], [ADA, None]),
        (Team | Person, {"members": [ADA_AS_JSON]}, Team(members=[ADA])),
        (Age, {"years": 3}, Age(3)),
        (pydantic.HttpUrl, "http://a.example/", pydantic.HttpUrl("http://a.example/")),
    ],
)
def test_a_value_that_fits_the_schema_becomes_its_type(hint, value, expected):
    made = shape(hint)
    converted = made.convert(value)

    assert (converted, type(converted)) == (expected, type(expected))
    jsonschema.validate(value, made.schema)
    assert "$ref" not in json.dumps(made.schema)


@pytest.mark.parametrize(
    ("hint", "value", "problem"),
    [
        (int, "three", "Expected `int`, got `str`"),
        (int, True, "got `bool`"),
        (int, 1.5, "got `float`"),
        (Path, 3, "Expected `str`"),
        (datetime.datetime, "2024", "datetime"),
        (Colour, "green", "'green'"),
        (Speed, True, "one of [0.5, 1.0]"),
        (Annotated[list[Circle], Meta(min_length=1)], [], "length >= 1"),
        (Annotated[int, pydantic.Field(gt=0)], 0, "greater than 0"),
        (pydantic.PositiveInt, 0, "greater than 0"),
        (Age, {"years": -1}, "$.years"),
        (Drawing, {"shapes": [{"side": 1}, {"radius": "wide"}]}, "`$.shapes[1].radius`"),
        (list[Team], [{"members": [{"fullName": ""}]}], "`$[0].members[0].fullName`"),
        (Circle | Ring, {"radius": 2, "hole": "small"}, "$.hole"),
        (Circle | Square | int, "x", "none of the options"),
        (Cat | Dog, {"type": "dog", "firstName": "Rex", "lives": 1}, "unknown field `lives`"),
        (Verdict, {"reasons": []}, "missing required field `approved`"),
    ],
)
def test_a_value_that_does_not_fit_is_told_where_and_why(hint, value, problem):
    with pytest.raises(Mismatch) as caught:
        shape(hint).convert(value)
    assert problem in str(caught.value)


def test_a_number_in_quotes_passes_unless_a_string_would_do():
    assert shape(list[int]).convert(["3"]) == [3]
    assert shape(int | Circle | Square).convert("3") == 3
    assert shape(int | Circle | Square | str).convert("3") == "3"


def test_an_answer_may_have_fields_that_its_type_lacks():
    assert shape(Circle).convert({"radius": 1, "note": "round"}) == Circle(1)


def test_a_schema_keeps_order_descriptions_and_defaults():
    assert list(shape(Verdict).schema["properties"]) == ["reasons", "approved"]
    assert shape(Circle).schema["description"] == "A round thing."
    assert "description" not in shape(Square).schema
    assert shape(Drawing).schema["properties"]["file"] == {"type": "string", "default": "out.svg"}


def test_a_fixed_value_is_a_typed_enum_which_every_server_keeps():
    class Solo(pydantic.BaseModel):
        kind: Literal["solo"]
        title: str

    class Entrant(pydantic.BaseModel):
        who: Team | Solo = pydantic.Field(discriminator="kind")

    _, solo = shape(Entrant).schema["properties"]["who"]["anyOf"]

    assert solo["properties"] == {
        "kind": {"type": "string", "enum": ["solo"]},
        "title": {"type": "string"},
    }


def test_a_dataclass_is_built_by_its_own_constructor():
    @dataclass
    class Order:
        price: int
        count: InitVar[int]
        total: int = field(init=False)

        def __post_init__(self, count):
            assert count > 0, "the count must be positive"
            self.total = self.price * count

    order = shape(Order)

    assert list(order.schema["properties"]) == ["price", "count"]
    assert order.convert({"price": 2, "count": 3, "total": 0}).total == 6
    with pytest.raises(Mismatch, match="must be positive"):
        order.convert({"price": 2, "count": 0})


def test_two_types_of_one_name_stay_apart():
    def model(kind):
        inner = pydantic.create_model("Inner", value=(kind, ...))
        return pydantic.create_model("Outer", inner=(inner, ...))

    first, second = shape(tuple[model(int), model(str)]).schema["prefixItems"]

    assert first["properties"]["inner"]["properties"]["value"] == {"type": "integer"}
    assert second["properties"]["inner"]["properties"]["value"] == {"type": "string"}


def test_a_recursive_union_is_not_tried_twice_at_each_level():
    def product(leaf):
        for _ in range(MAX_DEPTH):
            leaf = {"left": leaf, "right": 2, "operator": "*"}
        return leaf

    expression = shape(Add | Multiply)

    assert type(expression.convert(product(1)).left) is Multiply
    with pytest.raises(Mismatch) as caught:
        expression.convert(product("one"))
    assert len(str(caught.value)) <= 600


@settings(max_examples=30)
@given(
    st.recursive(
        st.integers(),
        lambda part: (
            st.builds(Add, part, part, st.just("+")) | st.builds(Multiply, part, part, st.just("*"))
        ),
        max_leaves=8,
    )
)
def test_any_value_of_a_recursive_type_fits_its_schema_and_comes_back(value):
    expression = shape(Add | Multiply | int)

    assert expression.read(msgspec.json.encode(value).decode()) == value
    assert jsonschema.Draft202012Validator(expression.schema).is_valid(msgspec.to_builtins(value))


@pytest.mark.parametrize("declared", [Any, {"type": "array", "items": {"$ref": "#"}}])
def test_nesting_has_a_limit(declared):
    made = shape(declared)

    assert made.convert(nested(MAX_DEPTH)) == nested(MAX_DEPTH)
    for levels in (MAX_DEPTH + 1, 100_000):
        with pytest.raises(Mismatch, match="64 levels"):
            made.read("[" * levels + "]" * levels)


@pytest.mark.parametrize("declared", [complex, list[Callable[[], int]], "Circle", Circle(1), [int]])
def test_a_type_without_a_json_form_is_refused_when_declared(declared):
    with pytest.raises(DefinitionError, match="agent 'judge': a model can't supply"):
        shape(declared)


@pytest.mark.parametrize(
    "text",
    [
        ' {"a": "```"}\n',
        '```json\n{"a": "```"}\n```',
        '```\r\n{"a": "```"}\r\n```',
        '````JSON\n{"a": "```"}\n````',
        '```json{"a": "```"}```',
        'Here it is:\n\n```json\n{"a": "```"}\n```\n\nAnything else?',
    ],
)
def test_an_answer_is_json_alone_or_in_one_fence(text):
    assert shape(dict).read(text) == {"a": "```"}


@pytest.mark.parametrize(
    "text",
    [
        "",
        'It is {"a": 1}.',
        '{"a": 1} {"a": 2}',
        '{"a": 1',
        "{'a': 1}",
        '{"a": NaN}',
        '{"a": "\ud800"}',
        '```json\n{"a": 1}',
        '```json\n{"a": 1}\n```\nor\n```json\n{"a": 2}\n```',
    ],
)
def test_nothing_is_guessed_from_an_answer(text):
    with pytest.raises(Mismatch, match="not one JSON value"):
        shape(dict).read(text)


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^\p{L}+$", "crème猫", "a1"),
        (r"^[\p{Lu}\d_]\P{Lu}$", "Éa", "éa"),
        (r"^[^\P{Nd}]$", "٣", "x"),
        (r"^(?<word>a)(?<!b)\\p{2}[(?<]$", "a\\pp<", "a\\ppP"),
    ],
)
def test_a_pattern_may_have_unicode_categories_and_named_groups(pattern, good, bad):
    parts = {pattern: {"items": {"pattern": pattern}}}
    made = shape({"patternProperties": parts, "additionalProperties": False})

    assert made.schema["patternProperties"] == parts
    assert made.convert({good: [good]}) == {good: [good]}
    for value in ({good: [bad]}, {bad: []}):
        with pytest.raises(Mismatch) as caught:
            made.convert(value)
        assert repr(pattern) in str(caught.value)


@pytest.mark.parametrize("pattern", [r"\p{Han}", r"\P{Q}", "("])
def test_a_pattern_that_cannot_be_checked_is_refused_when_declared(pattern):
    with pytest.raises(DefinitionError, match="regex"):
        shape({"pattern": pattern})
