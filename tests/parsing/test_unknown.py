"""Markup of no known format fails if it is meant as a call, and is the answer if it is not."""

import pytest

from tests.parsing.replies import read
from thena import ToolSpec

TOOLS = [
    ToolSpec("search", "", {"properties": {"query": {"type": "string"}}}),
    ToolSpec("get_time", "", {"properties": {}}),
]


@pytest.mark.parametrize("preamble", ["", "One moment.", "I will look:\n"])
@pytest.mark.parametrize(
    "markup",
    [
        '<acme:invoke name="search"><acme:parameter name="query">a</acme:parameter></acme:invoke>',
        '<acme:invoke name="other"><acme:parameter name="query">a</acme:parameter></acme:invoke>',
        '<acme:function_calls>\n  <acme:invoke name="get_time"/>\n</acme:function_calls>',
        '<|tool_invoke|>search{"query": "a"}<|/tool_invoke|>',
        "<|begin_of_tool_call|>search\nquery: a<|end_of_tool_call|>",
        "<｜call▁begin｜>other<｜sep｜>{}<｜call▁end｜>",
        "<|fn|>search<|args|>query=a<|end|>",
        "<tool_call:v2>search<tool_sep:v2><arg_key:v2>query</arg_key:v2>",
        '<tool name="search"><arg name="query">a</arg></tool>',
        '<call tool="search" query="a"/>',
        '<call name="get_time"></call>',
        '<function>search</function>{"query": "a"}',
        '<function name="search"><argument name="query">a</argument></function>',
        "<use_tool>\n<tool_name>search</tool_name>\n<query>a</query>\n</use_tool>",
        "<use_mcp_tool><server_name>s</server_name><tool_name>search</tool_name></use_mcp_tool>",
        '<tool_code>print(search(query="a"))</tool_code>',
        '<action>search(query="a")</action>',
        "<invoke><name>search</name><query>a</query></invoke>",
        "<search>\n<query>a</query>\n</search>",
        '<search query="a"/>',
        "<search><query>a <b>bold</b> one</query></search>",
        "<get_time></get_time>",
        '[CALL search query="a"]',
        '[FUNCTION_CALL]search(query="a")[/FUNCTION_CALL]',
        "[tool: search(query='a')]",
        '<<CALL search>>{"query": "a"}<<END>>',
    ],
)
def test_a_call_that_no_parser_reads_fails(preamble, markup):
    rescued = read(preamble + markup, TOOLS)

    assert (rescued.calls, rescued.content) == ((), preamble.strip())
    assert rescued.failed[0].error


def test_a_known_body_in_an_unknown_wrapper_is_read():
    call = '{"name": "search", "arguments": {"query": "a"}}'

    rescued = read(f"<acme:tool_call>\n{call}\n</acme:tool_call>", TOOLS)

    assert ([call.name for call in rescued.calls], rescued.content) == (["search"], "")


@pytest.mark.parametrize(
    "answer",
    [
        '<search><form action="/search"><input name="query"></form></search>',
        '<button onclick="search(query)">search</button>',
        '<div class="tool-call"><b>search</b> query</div>',
        '<tool-tip for="search">Type a query</tool-tip>',
        '<call-to-action href="/search">Try it</call-to-action>',
        "<search><query>a</query><hits>3</hits></search>",
        "<log>\n  <search><query>a</query></search>\n</log>",
        '<tools>\n<tool name="search"><param name="query"/></tool>\n<tool>get_time</tool></tools>',
        '<tool name="search"><description>Takes a query.</description></tool>',
        "<tool>search</tool> finds pages, given a query.",
        '<function name="search"><param name="query" type="string"/></function>',
        '<function name="search">\n<summary>Finds pages.</summary>\n</function>',
        '<api>\n  <function name="add">\n    <param name="a">A number</param>\n  </function></api>',
        '<xsl:call-template name="row"><xsl:with-param name="a"/></xsl:call-template>',
        '<bpel:invoke name="ship" operation="send"><bpel:targets/></bpel:invoke>',
        "<call><from>Ann</from><minutes>3</minutes></call>",
        '<action name="save" class="Save"><result>/done</result></action>',
        "<ast><FunctionCall><name>print</name></FunctionCall></ast>",
        '<tool_result name="search">{"query": "a"}</tool_result>',
        "Write <acme:tool_call> before a call, or <|tool_start|>.",
        'Write `<call tool="search" query="a"/>`.',
        '```xml\n<call tool="search" query="a"/>\n```',
        "[Tool search](https://example.com/?query=a)",
        "[Call search](#query) or [tools][search].",
        "[Action] search the query log",
        "[Tool: search] I found three pages for your query.",
        "std::vector<function<int(int)>> calls; List<ToolCall> search(String query);",
        "List<ToolCall>[] all;\nMap<FunctionCall> search(String query) {}",
        "<|tool_start|> is a special token.",
        "x |> search <| query",
        "{\"html\": \"<call tool='search' query='a'/>\"}",
    ],
)
def test_an_answer_that_holds_tags_stays_the_answer(answer):
    rescued = read(answer, TOOLS)

    assert (rescued.content, rescued.calls, rescued.failed) == (answer, (), ())
