import functools
import inspect
import sqlite3
import subprocess
import sys
from dataclasses import FrozenInstanceError, dataclass, replace
from datetime import date
from typing import Annotated, Any, Optional

import pydantic
import pytest
from msgspec import Meta

from thena import DefinitionError, RunContext, Tool, ToolSpec, tool
from thena.schema.shape import Mismatch

QUERY = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}


@dataclass
class Filter:
    status: str = "any"


@tool
def search(query: str, ctx: RunContext, limit: int = 5) -> list[str]:
    """Search the index.

    Args:
        query: What to look for.
    """
    return [query] * limit


def descriptions(made):
    return {name: schema.get("description") for name, schema in made.schema["properties"].items()}


def test_a_signature_and_a_docstring_make_the_spec():
    assert search.spec == ToolSpec(
        "search",
        "Search the index.",
        {
            "type": "object",
            "properties": {
                "query": {"type": "string", "description": "What to look for."},
                "limit": {"type": "integer", "default": 5},
            },
            "required": ["query"],
            "additionalProperties": False,
        },
    )
    assert search.schema == search.spec.schema


def test_options_replace_the_defaults():
    @tool(name="find-it", description="", timeout=0.5, approval=True, idempotent=True)
    async def find():
        """Not used."""

    assert (find.name, find.description, find.schema["properties"]) == ("find-it", "", {})
    assert (find.timeout, find.approval, find.idempotent, find.is_async) == (0.5, True, True, True)


def test_a_tool_is_still_its_function():
    assert search("a", None, limit=2) == ["a", "a"]
    assert (search.__name__, inspect.getdoc(search)) == ("search", inspect.getdoc(search.fn))
    assert inspect.signature(search) == inspect.signature(search.fn)


def test_a_tool_is_a_frozen_value():
    assert {search, replace(search)} == {search}
    with pytest.raises(FrozenInstanceError):
        search.name = "other"


@pytest.mark.parametrize("derive", [replace, tool])
def test_a_variant_keeps_the_types_and_the_other_options(derive):
    variant = derive(derive(search, approval=True), name="find")

    assert (variant.spec.name, variant.approval, variant.context_parameter) == ("find", True, "ctx")
    assert variant.bind({"query": "a", "limit": "3"}) == {"query": "a", "limit": 3}


def test_a_variant_with_another_schema_is_checked_against_that():
    with pytest.raises(Mismatch, match="limit"):
        replace(search, schema=QUERY).bind({"query": "a", "limit": 3})


@pytest.mark.parametrize(
    "docstring",
    [
        "Add.\n\nSlowly.\n\nArgs:\n    a (int): The first.\n\nReturns:\n    The sum.",
        "Add.\n\nSlowly.\n\nParameters\n----------\na : int\n    The first.",
        "Add.\n\nSlowly.\n\n:param a: The first.\n:returns: The sum.",
    ],
)
def test_each_docstring_style_describes_parameters(docstring):
    def add(a: int, b: int): ...

    add.__doc__ = docstring

    assert tool(add).description == "Add.\n\nSlowly."
    assert descriptions(tool(add)) == {"a": "The first.", "b": None}


@pytest.mark.parametrize(
    "docstring", ["Add.\n\nUse it for:\n- sums\n- totals", "Add.\n\nMind this:\n    Args: none"]
)
def test_prose_that_looks_like_a_section_is_kept(docstring):
    def add(a: int): ...

    add.__doc__ = docstring

    assert tool(add).description == docstring


@pytest.mark.parametrize(
    "docstring",
    [
        "\n    Args:\n        a: The first.\n    ",
        "Args:\n        a: The first.\n    ",
        "Args:\n        a: The first.\n\n    Returns:\n        The sum.\n    ",
        "\n    Parameters\n    ----------\n    a : int\n        The first.\n    ",
        ":param a: The first.\n    :returns: The sum.",
    ],
)
def test_a_docstring_without_a_summary_describes_parameters(docstring):
    def add(a: int): ...

    add.__doc__ = docstring

    assert (tool(add).description, descriptions(tool(add))) == ("", {"a": "The first."})


def test_a_warning_after_the_parameters_reaches_the_model():
    @tool
    def wipe(table: str):
        """Empty a table.

        Args:
            table: Its name.

        Warning:
            This can't be undone.
        """

    assert wipe.description == "Empty a table.\n\nWarning:\n    This can't be undone."


def test_a_bound_on_an_optional_applies_to_its_value():
    @tool
    def page(size: Annotated[int | None, Meta(ge=1, description="How many.")] = None): ...

    assert descriptions(page) == {"size": "How many."}
    assert page.bind({"size": None}) == {"size": None}
    with pytest.raises(Mismatch, match=">= 1"):
        page.bind({"size": 0})


def test_a_default_without_a_json_form_is_not_shown():
    @tool
    def walk(limit: float = float("inf"), start: Any = ...): ...

    assert walk.schema["properties"] == {"limit": {"type": "number"}, "start": {}}


def test_an_annotation_describes_a_parameter_before_the_docstring_does():
    @tool
    def add(
        a: Annotated[int, Meta(description="By Meta.")],
        b: Annotated[int, "By a string."],
        c: Annotated[int, pydantic.Field(description="By Field.")],
    ):
        """Add.

        Args:
            a: By the docstring.
        """

    assert descriptions(add) == {"a": "By Meta.", "b": "By a string.", "c": "By Field."}


def test_a_pydantic_field_may_stand_as_the_default():
    @tool
    def page(
        number: int = pydantic.Field(ge=1),
        size: int = pydantic.Field(20, description="How many."),
        tags: list[str] = pydantic.Field(default_factory=list),  # noqa: B008
    ): ...

    assert page.bind({"number": "2"}) == {"number": 2, "size": 20, "tags": []}
    assert page.schema["required"] == ["number"]
    with pytest.raises(Mismatch, match=r"\$.number"):
        page.bind({"number": 0})


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({}, "missing required field `query`"),
        ({"query": 3}, "Expected `str`, got `int` - at `$.query`"),
        ({"query": "a", "limt": 3}, "unknown field `limt`"),
        ({"query": "a", "ctx": {}}, "unknown field `ctx`"),
        ({"query": object()}, "can't be written as JSON"),
    ],
)
def test_invalid_arguments_do_not_bind(arguments, problem):
    with pytest.raises(Mismatch) as caught:
        search.bind(arguments)
    assert problem in str(caught.value)


def test_a_misspelt_field_inside_an_argument_does_not_bind():
    @tool
    def delete(where: Filter): ...

    with pytest.raises(Mismatch, match=r"unknown field `statsu` - at `\$.where`"):
        delete.bind({"where": {"statsu": "closed"}})


def test_a_hook_may_pass_values_that_already_have_their_types():
    @tool
    def delete(where: Filter, before: date): ...

    arguments = {"where": Filter("closed"), "before": date(2024, 5, 1)}

    assert delete.bind(arguments) == arguments


def test_none_passes_where_it_is_the_default():
    @tool
    def page(size: int = None, cursor: str | None = None, extra: Any = None): ...  # noqa: RUF013

    nothing = {"size": None, "cursor": None, "extra": None}

    assert page.bind(nothing) == nothing


class Page(pydantic.BaseModel):
    size: int = 20
    tags: list[str] = []
    inner: "Page | None" = None


@pytest.mark.parametrize(
    ("hint", "written", "expected"),
    [
        (list[int], "[4, 5]", [4, 5]),
        (set[int] | None, " [4] ", {4}),
        (tuple[str, list[int]], '["[1]", "[2]"]', ("[1]", [2])),
        (dict[str, list[int]], {"a": "[1]"}, {"a": [1]}),
        (list[Filter], ['{"status": null}'], [Filter()]),
        (Filter | Page, {"size": None, "tags": []}, Page()),
        (Page, {"inner": '{"tags": "[\\"a\\"]", "size": null}'}, Page(inner=Page(tags=["a"]))),
        (str | list[int], "[4]", "[4]"),
        (Any, "[4]", "[4]"),
        (int | None, None, None),
    ],
)
def test_json_in_a_string_and_null_for_a_default_are_understood(hint, written, expected):
    @tool
    def take(value: hint = 1, limit: int = 5):
        return value, limit

    assert take(**take.bind({"value": written, "limit": None})) == (expected, 5)


@pytest.mark.parametrize("written", ["[4, 5", "4", '{"a": 4}', '["a"]', "[" * 10_000, None, [None]])
def test_nothing_else_is_guessed(written):
    @tool
    def total(weights: list[int]): ...

    with pytest.raises(Mismatch, match=r"\$.weights"):
        total.bind({"weights": written})


def test_dropping_a_null_never_makes_a_value_pass_for_another_option():
    @tool
    def show(what: Filter | Page): ...

    with pytest.raises(Mismatch, match=r"\$.what.size"):
        show.bind({"what": {"size": None}})


def test_a_schema_tool_understands_the_same_slips():
    row = {"type": "object", "properties": {"size": {"type": "integer"}, "note": True}}
    rows = {"type": "array", "items": {"allOf": [row, {"required": ["note"]}]}}
    made = Tool("add", "", {"properties": {"rows": rows, "kind": {"enum": ["a"]}}}, dict)

    written = {"rows": '[{"size": null, "note": null}]', "kind": None}

    assert made.bind(written) == {"rows": [{"note": None}]}


@pytest.mark.parametrize("declare", [tool, lambda fn: Tool("keep", "", {}, fn)])
def test_the_function_cannot_change_the_arguments_of_the_call(declare):
    def keep(record: dict): ...

    arguments = {"record": {"tags": []}}
    declare(keep).bind(arguments)["record"]["tags"].append("changed")

    assert arguments == {"record": {"tags": []}}


def test_a_mutable_default_is_fresh_for_each_call():
    @tool
    def label(tags: list[str] = ["new"]):  # noqa: B006
        tags.append("seen")
        return tags

    assert [label(**label.bind({})) for _ in range(2)] == [["new", "seen"]] * 2


def test_a_parameter_may_have_any_name():
    @tool
    def echo(self: int, name: int, schema: int, _hidden: int, __class__: int, größe: int = 0):
        return self + name + schema + _hidden + __class__ + größe

    assert echo(**echo.bind(dict.fromkeys(echo.schema["properties"], 1))) == 6


@pytest.mark.parametrize(
    "annotation",
    [
        RunContext,
        RunContext[Filter],
        RunContext[Filter, dict] | None,
        Optional[RunContext],  # noqa: UP045
        Annotated[RunContext, "The run."],
        "RunContext[NotImported]",
        "thena.RunContext | None",
    ],
)
def test_a_context_parameter_is_found_by_its_type_and_hidden(annotation):
    def find(query: str, run: annotation): ...

    for made in (tool(find), Tool("find", "", QUERY, find)):
        assert (made.context_parameter, list(made.schema["properties"])) == ("run", ["query"])


def test_a_method_is_a_tool_of_each_instance():
    @dataclass(frozen=True, slots=True)
    class Shop:
        price: int

        @tool(approval=True)
        def total(self, count: int, ctx: RunContext = None):
            """What it costs."""
            return self.price * count

    cheap, dear = Shop(1).total, replace(Shop(10).total, name="dear")

    assert [made.fn(**made.bind({"count": "2"})) for made in (cheap, dear)] == [2, 20]
    assert (cheap(3), Shop.total(Shop(2), 3)) == (3, 6)
    assert (cheap.description, cheap.approval, cheap.context_parameter) == (
        "What it costs.",
        True,
        "ctx",
    )
    assert "only on an instance" in repr(Shop.total)


def passed_through(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*args, **kwargs)

    return wrapper


def double(number: int, connection: sqlite3.Connection):
    """Double it."""
    return number * 2


class Doubler:
    def __call__(self, number: int):
        """Double it."""
        return number * 2

    @passed_through
    def double(self, number: int):
        """Double it."""
        return number * 2

    @classmethod
    def by_class(cls, number: int):
        """Double it."""
        return number * 2

    @staticmethod
    def alone(number: int):
        """Double it."""
        return number * 2


@pytest.mark.parametrize(
    ("fn", "name"),
    [
        (Doubler(), "Doubler"),
        (Doubler().double, "double"),
        (Doubler.by_class, "by_class"),
        (Doubler.alone, "alone"),
        (functools.cache(Doubler.alone), "alone"),
        (functools.partial(Doubler.double, Doubler()), "double"),
        (functools.partial(double, connection=None), "double"),
        (passed_through(functools.partial(passed_through(double), connection=None)), "double"),
    ],
)
def test_any_callable_makes_a_tool(fn, name):
    made = tool(fn)

    assert (made.name, made.description, made.fn, made.is_async) == (name, "Double it.", fn, False)
    assert list(made.schema["properties"]) == ["number"]
    assert made(**made.bind({"number": "2"})) == 4


def test_an_object_or_a_partial_may_be_async():
    class Asker:
        """Ask someone."""

        async def __call__(self, prompt: str): ...

    assert tool(Asker()).description == "Ask someone."
    assert tool(Asker()).is_async
    assert tool(functools.partial(Asker(), prompt="Why?")).is_async


def untyped(query): ...
def variadic(*queries: str): ...
def keywords(**options: str): ...
def positional(query: str, /): ...
def unresolved(query: "Missing"): ...  # noqa: F821
def nested(connections: list[sqlite3.Connection]): ...
def two_contexts(a: RunContext, b: RunContext): ...
def generator():
    yield


async def async_generator():
    yield


@pytest.mark.parametrize(
    ("fn", "problem"),
    [
        (untyped, "tool 'untyped': parameter 'query' has no type"),
        (variadic, "parameter 'queries' takes any number"),
        (keywords, "parameter 'options' takes any number"),
        (positional, "parameter 'query' is positional-only"),
        (unresolved, "name 'Missing' is not defined"),
        (nested, "(Connection has no JSON form)"),
        (two_contexts, "'a' and 'b' are both a RunContext"),
        (generator, "tool 'generator' yields"),
        (async_generator, "yields"),
        (lambda: None, "Pass name="),
        ("search", "Options are keywords"),
        (
            double,
            "tool 'double': parameter 'connection' has type Connection, which a model can't "
            "supply. Pass it as run(data=...) and read it from a RunContext parameter.",
        ),
    ],
)
def test_an_unusable_function_is_refused_when_declared(fn, problem):
    with pytest.raises(DefinitionError) as caught:
        tool(fn)
    assert problem in str(caught.value)


@pytest.mark.parametrize(
    ("option", "values"),
    [
        ("name", ["", " a", "a\n", "a\0b", 3]),
        ("description", [None]),
        ("fn", [None]),
        ("schema", [Filter, {"type": "array"}]),
        ("timeout", [0, -1, float("nan"), True, "3"]),
        ("approval", ["yes"]),
        ("idempotent", ["no"]),
    ],
)
def test_an_unusable_option_is_refused_when_declared(option, values):
    for value in values:
        with pytest.raises(DefinitionError, match=option):
            replace(search, **{option: value})


def test_a_schema_tool_is_checked_against_its_schema():
    find = Tool("find", "Find it.", QUERY, lambda **arguments: arguments)

    assert find.spec == ToolSpec("find", "Find it.", QUERY)
    assert find.bind({"query": "a"}) == {"query": "a"}
    with pytest.raises(Mismatch, match="'query' is a required property"):
        find.bind({})
    with pytest.raises(Mismatch, match="no parameter 'limit'"):
        find.bind({"query": "a", "limit": 1})


def test_an_open_schema_takes_any_argument_but_those_that_are_not_the_models():
    def find(ctx: RunContext, tenant, **arguments): ...

    made = Tool("find", "", {"additionalProperties": True}, functools.partial(find, tenant="a"))

    assert made.spec.schema == {"type": "object", "properties": {}, "additionalProperties": True}
    assert made.bind({"anything": 1}) == {"anything": 1}
    for name in ("ctx", "tenant"):
        with pytest.raises(Mismatch, match=name):
            made.bind({name: 1})


def test_a_builtin_that_has_no_signature_takes_a_schema():
    assert Tool("collect", "", QUERY, dict)(query="a") == {"query": "a"}


@pytest.mark.parametrize(
    ("fn", "problem"),
    [
        (lambda arguments: None, "the schema has 'query'"),
        (lambda query, ctx: None, "the function needs 'ctx'"),
    ],
)
def test_a_function_that_does_not_match_its_schema_is_refused(fn, problem):
    with pytest.raises(DefinitionError, match=problem):
        Tool("find", "", QUERY, fn)


def test_a_simple_tool_imports_nothing_heavy():
    script = """
import sys, thena
@thena.tool
def add(a: int, b: list[str]):
    "Add: carefully."
print(*sys.modules.keys() & {"docstring_parser", "jsonschema", "pydantic"})
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


def test_a_partial_or_a_wrapper_of_a_tool_keeps_its_options():
    @tool(name="transfer", description="Move money.", approval=True, timeout=3)
    def pay(account: str, amount: int) -> str:
        return f"{amount} from {account}"

    fixed = functools.partial(pay, account="main")

    @functools.wraps(fixed)
    def logged(**arguments):
        return fixed(**arguments)

    own = tool(fixed)
    assert (own(amount=5), list(own.schema["properties"])) == ("5 from main", ["amount"])
    for made in (own, tool(logged)):
        assert (made.name, made.description) == ("transfer", "Move money.")
        assert (made.approval, made.timeout) == (True, 3)
