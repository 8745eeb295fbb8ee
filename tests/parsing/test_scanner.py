import pytest

from tests.parsing.replies import TOOLS, failures, read, streamed
from thena import DEFAULT_PARSERS, Agent, App, ToolCall, ToolSpec, tool
from thena.parsing import Rescued, rescue
from thena.parsing.scanner import Scanner
from thena.testing import Scripted

CALL = '<tool_call>{"name": "inventory", "arguments": {"aisle": "B2"}}</tool_call>'
SECTION = """## The `inventory` of `bins[0]`

See [the guide](guide.md) [1], and fill in {name}. It returns {"ok": true, "rows": [{"id": 1}]}.

| Key | Type | Default |
| --- | --- | --- |
| `aisle` | `list[str]` | `{"a": []}` |

```json
{"name": "bin", "tags": ["a", "b"], "size": {"w": 1}}
```

- [x] Run it:
  ```python
  print([inventory(aisle="A1")], {"name": "inventory"})
  ```

<details><table><thead><tr><th>a < b</th></tr></thead></table></details>

"""


def shown_after_each(*chunks):
    """What each chunk let through: text as it is, and reasoning in a list."""
    pieces, steps = [], []
    scanner = Scanner(TOOLS, DEFAULT_PARSERS, pieces.append, lambda piece: pieces.append([piece]))
    for chunk in chunks:
        scanner.feed(chunk)
        steps.append(pieces.copy())
        pieces.clear()
    return steps


def note(body):
    return f'<tool_call>{{"name": "write_note", "arguments": {{"body": {body}}}}}</tool_call>'


def test_a_rescued_call_has_no_id_and_says_where_it_came_from():
    assert read(f"<think>Count.</think>\nOne moment.\n{CALL}") == Rescued(
        "One moment.", "Count.", (ToolCall("", "inventory", {"aisle": "B2"}, "rescued"),)
    )


@pytest.mark.parametrize("text", ["", " a\r\n\r\n", "\n{x} <b> [1] `c`\n", "```\ncode\n```\n\n"])
def test_a_reply_with_no_markup_is_its_content_to_the_byte(text):
    assert read(text) == Rescued(text)


@pytest.mark.parametrize(("tools", "parsers"), [((), DEFAULT_PARSERS), (TOOLS, ())])
def test_without_tools_or_parsers_only_reasoning_is_split(tools, parsers):
    assert read(f"<think>Hm.</think>{CALL}", tools, parsers) == Rescued(CALL, "Hm.")


def test_without_tools_a_reasoning_tag_in_a_json_answer_is_data():
    answer = '{\n  "tip": "End with </think>",\n  "pair": "<think>a</think>"\n}'

    assert read(answer, ()) == Rescued(answer)


def test_several_thoughts_are_joined():
    assert read("<think> a </think><think></think>[THINK]b[/THINK]c") == Rescued("c", "a\n\nb")


def test_a_stray_closer_after_the_answer_is_dropped():
    assert read("<think>a</think>Yes.</think>\n") == Rescued("Yes.", "a")


def test_plain_prose_is_shown_at_once_and_as_it_was_cut():
    chunks = ["tok ", "Go", " to", " a", " track", " if", " 1 < 2", ". ", "track it, `x` {y} [1]."]

    assert shown_after_each(*chunks) == [[chunk] for chunk in chunks]


def test_what_might_open_markup_is_held_until_it_is_known():
    assert shown_after_each("See <tool", "box> ", "\n" + CALL[:30], CALL[30:], "Done") == [
        ["See "],
        ["<toolbox> "],
        ["\n"],
        [],
        ["Done"],
    ]


def test_reasoning_is_shown_as_it_arrives():
    assert shown_after_each("<think>One", " two</th", "ink>\n\n", "Hi") == [
        [["One"]],
        [[" two"]],
        [],
        ["Hi"],
    ]


def test_code_is_shown_as_it_arrives():
    chunks = ["```python\nx", ' = {"name": ', '"inventory"}\n']

    assert shown_after_each(*chunks) == [[chunk] for chunk in chunks]


def test_closing_shows_what_was_held_for_nothing():
    assert streamed(["1 <", "", "to"])[1] == "1 <to"


def test_a_megabyte_string_is_an_ordinary_argument():
    (call,) = read(note('"' + "line\\n" * 200_000 + '"'), size=4096).calls

    assert call.arguments == {"body": "line\n" * 200_000}


def test_nesting_is_read_up_to_the_limit():
    assert read(note("[" * 98 + "]" * 98), size=64).calls
    assert failures(read(note("[" * 99 + "]" * 99), size=64)) == [["write_note", "too_large"]]


def test_a_value_past_the_length_limit_is_refused():
    rescued = rescue(note('"' + "x" * 10_000_000 + '"'), TOOLS)

    assert (rescued.content, failures(rescued)) == ("", [["write_note", "too_large"]])


def test_a_call_inside_data_that_is_too_deep_does_not_run():
    text = '{"a":\n' * 101 + CALL

    assert read(text, size=64) == Rescued(text)


def test_a_reply_with_too_many_calls_runs_none():
    rescued = read("Go.<function_calls>" + "inventory()\n" * 2_600, size=20_000)

    assert (rescued.content, rescued.calls, failures(rescued)) == ("Go.", (), [["", "too_large"]])


def test_a_reply_with_too_many_openers_keeps_its_text_and_is_a_failure_only_with_tools():
    text = "Type <function=x to start. " * 2_600

    assert rescue(text, TOOLS).content == text
    assert failures(rescue(text, TOOLS)) == [["", "too_large"]]
    assert rescue(text, ()) == Rescued(text)


async def test_a_long_document_is_an_answer_whole_and_streamed():
    document = SECTION * (200_000 // len(SECTION) + 1)

    @tool
    def inventory(aisle: str) -> str:
        """Count the stock."""
        return aisle

    writer = Agent("writer", Scripted(document), "Write.", tools=[inventory])
    async with App(writer) as app, app.start("A manual, please.") as writing:
        shown = "".join([piece async for piece in writing.text()])
        result = await writing

    assert result.status == "done"
    assert result.output == shown == document


@pytest.mark.parametrize("unit", ["{", "[", '{"a":', "<tool_call>", "<think>", "[inventory("])
def test_a_flood_of_one_opener_gives_no_call(unit):
    assert read(unit * (100_000 // len(unit)), size=512).calls == ()


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": ["integer", "null"]}, "null", None),
        ({"type": ["string", "null"]}, "12", "12"),
        ({"type": ["string", "null"]}, "null", None),
        ({"type": ["string", "null"]}, "none", "none"),
        ({"oneOf": [{"type": "string"}, {"type": "integer"}]}, "12", 12),
        ({"$ref": "#/$defs/Code"}, "12", "12"),
        ({"$ref": "#/$defs/Loop/anyOf/1"}, "12", "12"),
        ({"allOf": [{"$ref": "#/$defs/Loop"}]}, "true", "true"),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"const": 1}, "1", 1),
        ({"type": "integer"}, "many", "many"),
        ({"type": "number"}, "NaN", "NaN"),
        ({"type": "array"}, "[1, 2", "[1, 2"),
        ({}, "[1]", [1]),
        (True, "words", "words"),
    ],
)
def test_an_xml_value_is_typed_by_the_schema(schema, text, value):
    definitions = {
        "Code": {"type": "string"},
        "Loop": {"anyOf": [{"$ref": "#/$defs/Loop"}, {"type": "string"}]},
    }
    tools = [ToolSpec("f", "", {"properties": {"a": schema}, "$defs": definitions})]

    (call,) = read(f"<function=f><parameter=a>{text}</parameter></function>", tools).calls

    assert repr(call.arguments) == repr({"a": value})


def test_a_cut_off_name_that_starts_another_tools_name_does_not_run():
    tools = [ToolSpec(name, "", {"properties": {}}) for name in ("stop", "stop_all")]

    assert failures(read("<tool_call>stop", tools)) == [["stop", "cut_off"]]


def test_a_whole_call_runs_even_where_a_sentence_only_shows_it():
    assert read("Try <function=inventory></function> if you like.").calls
    assert not read("Try `<function=inventory></function>` if you like.").calls
