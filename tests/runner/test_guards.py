import enum
import itertools
import json
from dataclasses import InitVar, dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, NamedTuple, NotRequired, TypedDict

import pydantic
import pytest
from msgspec import Meta, Struct
from msgspec.structs import replace

from thena import Agent, App, Plugin, Tool, run, tool
from thena.checkpoints import SqliteCheckpoints
from thena.testing import Scripted, call

serials = itertools.count()
Cents = Annotated[int, pydantic.AfterValidator(lambda euros: euros * 100)]
Fickle = Annotated[int, pydantic.AfterValidator(lambda n: n + next(serials))]


@dataclass
class Payment:
    amount: int
    fee: int = 2


@dataclass
class Scaled:
    amount: InitVar[int]
    total: int = field(init=False)

    def __post_init__(self, amount):
        self.total = amount * 2


class Terse(Struct, omit_defaults=True, rename="camel", tag="terse"):
    net_amount: int
    fee: int = 2


class Row(Struct, array_like=True):
    amount: int
    fee: int = 2


class Pair(NamedTuple):
    amount: int
    fee: int = 2


class Keyed(TypedDict):
    amount: int
    note: NotRequired[str]


class Discreet(pydantic.BaseModel):
    amount: int = pydantic.Field(alias="sum", serialization_alias="other", exclude=True)
    fee: Annotated[int, pydantic.PlainSerializer(lambda fee: f"${fee}")] = 2
    key: pydantic.SecretStr = pydantic.SecretStr("the default key")


class Level(enum.IntEnum):
    HIGH = 3


class Line(pydantic.BaseModel):
    price: Cents
    tip: Cents = 7
    note: str = ""
    serial: int = pydantic.Field(default_factory=serials.__next__)


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


async def guarded(function, arguments, *, before_tool=None, middleware=None):
    """What each kind of guard saw of one call, and the call's result."""
    seen = []

    def look(call, ctx):
        seen.append(json.loads(json.dumps(call.arguments, allow_nan=False)))

    def hook(call, ctx):
        look(call, ctx)
        return before_tool and before_tool(call.arguments)

    async def wrap(call, ctx, call_next):
        look(call, ctx)
        return await (middleware(call, call_next) if middleware else call_next(call))

    watched = tool(function, approval=look)
    model = Scripted(call(watched.name, **arguments))
    agent = Agent("clerk", model, tools=[watched], before_tool=hook)
    result = await run(
        agent, "Go.", plugins=[Plugin("watch", tool=wrap)], checkpoints=SqliteCheckpoints("runs.db")
    )
    assert result.history[1].tool_calls[0].arguments == arguments
    return seen, result.history[2]


@pytest.mark.parametrize(
    ("hint", "written", "expected"),
    [
        (list[int], ["500"], [500]),
        (dict[int, list[bool]], {"1": ["true"]}, {"1": [True]}),
        (set[int], ["10", 9, 9], [9, 10]),
        (Payment, {"amount": "500"}, {"amount": 500, "fee": 2}),
        (Payment, '{"amount": "500", "fee": null}', {"amount": 500, "fee": 2}),
        (list[Payment | Terse], [{"amount": "500"}], [{"amount": 500, "fee": 2}]),
        (Scaled, {"amount": "500"}, {"amount": 500}),
        (Terse, {"netAmount": "500"}, {"type": "terse", "netAmount": 500, "fee": 2}),
        (Row, ["500"], [500, 2]),
        (Pair, ["500"], [500, 2]),
        (Keyed, {"amount": "500"}, {"amount": 500}),
        (Discreet, {"sum": "500", "ignored": 1}, {"sum": 500, "fee": 2}),
        (Discreet, {"sum": 1, "key": "k"}, {"sum": 1, "fee": 2, "key": "k"}),
        (pydantic.RootModel[list[int]], ["500"], [500]),
        (pydantic.HttpUrl, "HTTP://A.example", "http://a.example/"),
        (pydantic.IPvAnyAddress, str(IPv4Address(1)), "0.0.0.1"),
        (Cents, "5", 500),
        (Level, "3", 3),
        (Decimal, 0.5, "0.5"),
        (Decimal, "0.10", "0.10"),
        (Path, "a//b/./c", "a/b/c"),
        (datetime, "2027-01-02T03:04:05+00:00", "2027-01-02T03:04:05Z"),
    ],
)
async def test_every_guard_sees_the_value_that_the_tool_gets(hint, written, expected):
    got = []

    async def take(value: hint, times: int = 1):
        got.append(value)

    seen, _ = await guarded(take, {"value": written})
    await run(Agent("clerk", Scripted(call("take", value=written)), tools=[tool(take)]), "Go.")

    assert seen == [{"value": expected, "times": 1}] * 3
    assert got[0] == got[1]


async def test_a_default_is_shown_unless_it_has_no_json_form_and_always_reaches_the_tool():
    missing, start = object(), datetime(2027, 1, 1, tzinfo=UTC)

    async def find(
        since: datetime = start,
        least: Annotated[int, Meta(ge=1)] = 0,
        most: float = float("inf"),
        cursor: str = missing,
        name: str = "",
    ):
        return [since is start, least, most > 1e308, cursor is missing, name]

    seen, told = await guarded(find, {}, before_tool=lambda given: given.update(name="x"))

    assert seen[-1] == {"since": "2027-01-01T00:00:00Z", "least": 0, "name": "x"}
    assert json.loads(told.content) == [True, 0, True, True, "x"]


@pytest.mark.parametrize(
    ("hint", "written"),
    [(list[float], ["nan"]), (Decimal, "NaN"), (pydantic.RootModel[list[float]], ["inf"])],
)
async def test_a_number_that_no_guard_could_compare_reaches_none(hint, written):
    async def pay(amount: hint): ...

    seen, told = await guarded(pay, {"amount": written})

    assert not seen and "finite number - at `$.amount" in told.content


@pytest.mark.parametrize(
    ("edit", "prices"),
    [
        (lambda given: None, [500, 600]),
        (lambda given: given.update(memo="checked"), [500, 600]),
        (lambda given: given["lines"][1].update(note="checked"), [500, 600]),
        (lambda given: given["lines"].reverse(), [600, 500]),
        (lambda given: given["lines"].__delitem__(0), [600]),
        (lambda given: given["lines"][0].update(price=1), [100, 600]),
    ],
)
async def test_validators_and_factories_do_not_change_what_an_edit_left_alone(edit, prices):
    async def order(lines: list[Line], memo: str = ""):
        return {"lines": lines, "memo": memo}

    seen, told = await guarded(order, {"lines": [{"price": 5}, {"price": 6}]}, before_tool=edit)

    got = json.loads(told.content)
    assert seen[1] == seen[2] == got
    assert [(line["price"], line["tip"]) for line in got["lines"]] == [(n, 7) for n in prices]
    assert {line["serial"] for line in got["lines"]} <= {n["serial"] for n in seen[0]["lines"]}


async def test_a_parameter_that_an_edit_left_alone_is_not_validated_again():
    async def pay(amount: Fickle, to: str = ""):
        return amount

    seen, told = await guarded(pay, {"amount": 1}, before_tool=lambda given: given.update(to="Ada"))

    assert told.content == str(seen[0]["amount"])


async def test_a_tool_that_middleware_runs_again_gets_the_same_arguments_again():
    async def drain(items: list[int], line: Line):
        return [items.pop(), line.price, line.serial]

    async def twice(call, call_next):
        first, second = await call_next(call), await call_next(call)
        assert first == second
        return second

    seen, told = await guarded(drain, {"items": [1, 2], "line": {"price": 5}}, middleware=twice)

    assert json.loads(told.content) == [2, 500, seen[0]["line"]["serial"]]


async def test_a_schemas_defaults_are_filled_in_and_the_functions_own_come_first():
    fee = {"fee": {"type": "number", "default": 2}}
    properties = {
        "lines": {"type": "array", "items": {"$ref": "#/$defs/line"}},
        "limit": {"type": "integer", "default": 500},
        "unit": {"type": "string", "default": "told"},
        "note": {"type": "string", "default": None},
    }
    line = {"anyOf": [{"type": "null"}, {"type": "object", "properties": fee}]}
    schema = {"properties": properties, "$defs": {"line": line}}
    pay = Tool("pay", "", schema, lambda unit="own", **rest: {"unit": unit, **rest})

    seen, told = await guarded(pay, {"lines": [{}, None]})

    expected = {"lines": [{"fee": 2}, None], "limit": 500, "unit": "own"}
    assert [*seen, json.loads(told.content)] == [expected] * 4


async def approved(function, arguments, **hooks):
    """What a person was shown of one call, and its result after a resume."""
    model = Scripted(call(function.__name__, **arguments))
    agent = Agent("clerk", model, tools=[tool(function, approval=True)], **hooks)
    async with App(agent, checkpoints=SqliteCheckpoints("runs.db")) as app:
        [pending] = (await app.run("Go.", run_id="one")).pending
        return pending.arguments, (await app.resume("one", {pending.id: True})).history[2]


@pytest.mark.parametrize(
    ("hook", "price"),
    [
        (None, 500),
        (lambda call, ctx: replace(call, arguments={"line": {"price": 1}, "tags": ["a"]}), 100),
    ],
)
async def test_a_resumed_tool_gets_what_the_person_approved(hook, price):
    async def order(line: Line, tags: frozenset[str], fee: Decimal = Decimal("0.10")):
        return {"line": line, "tags": sorted(tags), "fee": fee}

    written = {"line": {"price": "5"}, "tags": ["b", "a"]}
    shown, told = await approved(order, written, before_tool=hook)

    assert json.loads(told.content) == shown
    assert (shown["line"]["price"], shown["fee"]) == (price, "0.10")


async def test_a_call_that_cannot_be_made_again_as_it_was_approved_does_not_run():
    async def pay(amount: Fickle):
        return "Paid."

    _, told = await approved(pay, {"amount": 1})

    assert told.is_error and "not run" in told.content
