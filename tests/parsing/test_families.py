"""What is peculiar to one family of models. `test_properties.py` covers what they share."""

import pytest

from tests.parsing.replies import failures, read
from tests.parsing.writers import written
from thena import ToolSpec

POINT = {"type": "object", "properties": {"x": {"type": "number"}, "item": {"type": "string"}}}
PROPERTIES = {
    "text": {"type": "string"},
    "count": {"type": "integer"},
    "codes": {"type": "array", "items": {"type": "string"}},
    "path": {"anyOf": [{"type": "array", "items": {"$ref": "#/$defs/Point"}}, {"type": "null"}]},
    "point": {"$ref": "#/$defs/Point"},
}
TOOLS = [ToolSpec("plot", "", {"properties": PROPERTIES, "$defs": {"Point": POINT}})]
ATEM = (
    '<atem:function_calls>\n<atem:invoke name="plot">\n<atem:parameter name="count">2'
    "</atem:parameter>\n</atem:invoke>\n</atem:function_calls>"
)
SECTION = (
    "<|tool_calls_section_begin|><|tool_call_begin|>functions.plot:0"
    '<|tool_call_argument_begin|>{"count": 2}<|tool_call_end|><|tool_calls_section_end|>'
)
K3 = written("plot", {"count": 2})["kimi_k3"]


def arguments_of(reply):
    rescued = read(reply, TOOLS)
    assert (rescued.content, rescued.failed) == ("", ())
    return [call.arguments for call in rescued.calls]


def minimax(body):
    return f'<tool_call>\n<invoke name="plot">{body}</invoke>\n</tool_call>'.replace(
        "<", "]<]minimax[>[<"
    )


@pytest.mark.parametrize("family", written("plot", {}))
def test_two_calls_after_a_preamble_are_both_read(family):
    first, second = (written("plot", {"count": count})[family] for count in (1, 2))

    rescued = read(f"One moment.\n{first}\n{second}", TOOLS)

    assert [call.arguments for call in rescued.calls] == [{"count": 1}, {"count": 2}]
    assert (rescued.content, rescued.failed) == ("One moment.", ())


@pytest.mark.parametrize("family", written("plot", {}))
@pytest.mark.parametrize("around", ["<think>\n{}\n</think>Done.", "````text\n{}\n````\n"])
def test_a_call_in_reasoning_or_in_code_is_none(family, around):
    rescued = read(around.format(written("plot", {"count": 1})[family]), TOOLS)

    assert (rescued.calls, rescued.failed) == ((), ())


@pytest.mark.parametrize(
    ("body", "arguments"),
    [
        ("<codes><item>007</item>\n<item> b</item></codes>", {"codes": ["007", " b"]}),
        ("<path><item><x>1.5</x></item><item></item></path>", {"path": [{"x": 1.5}, {}]}),
        ("<point><item>7</item></point>", {"point": {"item": "7"}}),
        ("<codes></codes><text></text><path>null</path>", {"codes": [], "text": "", "path": None}),
        ("<other><item>1</item><item><a>b</a></item></other>", {"other": [1, {"a": "b"}]}),
    ],
)
def test_nested_tags_are_typed_by_the_schema(body, arguments):
    assert arguments_of("</mm:think>" + minimax(body)) == [arguments]


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("<text>a<count>1</count>", "malformed"),
        ("<text>a</count>", "malformed"),
        ("<text>a</text><text>b</text>", "malformed"),
        ("<a>" * 200, "too_large"),
    ],
)
def test_nested_tags_that_do_not_pair_up_fail(body, problem):
    rescued = read(minimax(body), TOOLS, size=7)

    assert (rescued.calls, rescued.content, failures(rescued)) == ((), "", [["plot", problem]])


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("<![CDATA[a </param></function>\n]]>", "a </param></function>\n"),
        ("<![CDATA[a]]]]><![CDATA[>b]]>", "a]]>b"),
        ("<![CDATA[a]]> b", "<![CDATA[a]]> b"),
    ],
)
def test_cdata_wraps_a_value(value, text):
    reply = f'<function name="plot"><param name="text">{value}</param></function>'

    assert arguments_of(reply) == [{"text": text}]


@pytest.mark.parametrize(
    ("reply", "content", "reasoning", "calls"),
    [
        (f" to=self<|message|>Or {ATEM}<|eom|><|start|>assistant to=user<|message|>Hi.<|eot|>",
         "Hi.", f"Or {ATEM}", 0),
        (f" to=user<|message|>Like so:\n{ATEM}<|eot|>", f"Like so:\n{ATEM}", "", 0),
        (f" to=user<|message|>{ATEM} does it.<|eot|>", f"{ATEM} does it.", "", 0),
        (f" to=user<|message|>{ATEM}<|eot|>", "", "", 1),
        (f" to=user<|message|>Wait.<|eom|><|start|>assistant to=plot<|message|>{ATEM}",
         "Wait.", "", 1),
        ("from=1\nto=5", "from=1\nto=5", "", 0),
        ("Hm.<|close|>think<|sep|><|open|>response<|sep|>Hi.<|close|>response<|sep|>"
         "<|close|>message<|sep|>", "Hi.", "Hm.", 0),
        (f"Wait.<|close|>response<|sep|>{K3}", "Wait.", "", 1),
        (f"<think>Plot it{SECTION}\n", "", "Plot it", 1),
        (f"<think>Or {SECTION}</think>", "", f"Or {SECTION}", 0),
        (f"<think>Or {SECTION} but", "", f"Or {SECTION} but", 0),
        (f"<think>Or {SECTION[:-9]}", "", f"Or {SECTION[:-9]}", 0),
        ('<|inner_prefix|>So<|tools_prefix|>[{"plot": {}}]<|tools_suffix|>', "", "So", 1),
    ],
)  # fmt: skip
def test_sections_tell_the_answer_from_reasoning_and_calls(reply, content, reasoning, calls):
    rescued = read(reply, TOOLS)

    assert (rescued.content, rescued.reasoning, len(rescued.calls)) == (content, reasoning, calls)
    assert rescued.failed == ()


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("count", "007", 7),
        ("count", "-010", -10),
        ("count", "00", 0),
        ("text", "007", "007"),
        ("text", "old\n", "old\n"),
        ("text", "\nold\n\n", "old\n"),
    ],
)
def test_a_value_loses_only_its_padding(key, value, expected):
    reply = f"<function=plot><parameter={key}>{value}</parameter></function>"

    assert arguments_of(reply) == [{key: expected}]


def test_a_key_between_tags_may_hold_angle_brackets():
    assert arguments_of(written("plot", {"a<b>": 1, "c>": 2})["glm"]) == [{"a<b>": 1, "c>": 2}]


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("((1, 2), (3, (4,)))", [[1, 2], [3, [4]]]),
        ("([1], {'a': ((), ')')})", [[1], {"a": [[], ")"]}]),
        ("((1, 2))", [1, 2]),
        ("(('a, b'),)", ["a, b"]),
    ],
)
def test_a_tuple_is_a_list_at_any_depth(source, value):
    assert arguments_of(f"[plot(path={source})]") == [{"path": value}]


@pytest.mark.parametrize("name", ["maps.plot", "maps/plot", "maps:plot", "描く"])
def test_any_format_may_name_a_tool_that_is_more_than_a_word(name):
    for family, reply in written(name, {"count": 1}).items():
        if family != "tool_code":  # Its prefix takes a Python name.
            calls = read(reply, [ToolSpec(name, "", TOOLS[0].schema)]).calls

            assert [(call.name, call.arguments) for call in calls] == [(name, {"count": 1})], family
