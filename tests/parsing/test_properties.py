from itertools import cycle

import msgspec
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.parsing.replies import CASES, TOOLS, VARIATIONS, spelled, streamed
from tests.parsing.writers import written
from thena import ToolCall, ToolSpec
from thena.parsing import rescue

MARKUP = [
    *"{}[]()<>\"'`\\,:=#; \n\t",
    *("\r\n", "```", '"""', "True", "null", "007", "<think>", "</think>", "<tool_call>"),
    *("</tool_call>", "</function>", "</invoke>", "[TOOL_CALLS]", '{"name": "store"}', "<escape>"),
]
characters = st.characters(exclude_categories=["Cs"])
texts = st.lists(st.sampled_from(MARKUP) | characters, max_size=6).map("".join)
numbers = st.integers() | st.floats(allow_nan=False, allow_infinity=False)
values = st.recursive(
    st.none() | st.booleans() | numbers | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abé"), inner),
    max_leaves=4,
)
PARAMETERS = {
    "text": ("string", texts),
    "size": ("number", numbers),
    "from": ("boolean", st.booleans()),
    "items": ("array", st.lists(values, max_size=3)),
}
PROPERTIES = {key: {"type": kind} for key, (kind, _) in PARAMETERS.items()}
STORE = [ToolSpec("store", "", {"type": "object", "properties": PROPERTIES})]
any_arguments = st.fixed_dictionaries(
    {}, optional={key: strategy for key, (_, strategy) in PARAMETERS.items()}
)

known_replies = st.sampled_from([case["text"] for case in CASES + VARIATIONS])
cuts = st.none() | st.integers(0, 120)
scraps = st.builds(lambda text, start, end: text[start:end], known_replies, cuts, cuts)
replies = st.lists(known_replies | scraps | texts, min_size=1, max_size=3).map("".join)


@settings(max_examples=150)
@given(replies, st.lists(st.integers(1, 12), min_size=1, max_size=5), st.sampled_from([TOOLS, []]))
def test_however_a_reply_is_split_the_result_is_that_of_the_whole(reply, sizes, tools):
    chunks, rest = [], reply
    for size in cycle(sizes):
        if not rest:
            break
        chunks.append(rest[:size])
        rest = rest[size:]

    whole = rescue(reply, tools)

    assert streamed(chunks, tools)[0] == whole
    assert msgspec.json.decode(msgspec.json.encode(whole), type=type(whole)) == whole


@settings(max_examples=60)
@given(any_arguments)
def test_any_arguments_in_any_format_come_back_equal(arguments):
    for family, reply in written("store", arguments).items():
        rescued = rescue(reply, STORE)

        assert spelled(rescued.calls) == spelled([ToolCall("", "store", arguments)]), family
        assert (rescued.content, rescued.reasoning, rescued.failed) == ("", "", ()), family


@settings(max_examples=4)
@given(any_arguments)
@example({"text": '} {"name": "store"}', "size": 125, "from": True, "items": [10, "a"]})
def test_no_cut_off_prefix_runs_a_call_with_partial_arguments(arguments):
    allowed = {spelled([]), spelled([ToolCall("", "store", arguments)])}
    for reply in written("store", arguments).values():
        for end in range(len(reply)):
            assert spelled(rescue(reply[:end], STORE).calls) in allowed, reply[:end]


def test_a_call_cut_off_in_its_arguments_is_a_failure_and_never_the_answer():
    for reply in written("store", {"text": "first", "items": [1, "last"]}).values():
        for end in range(reply.index("first"), reply.index("last")):
            rescued = rescue(reply[:end], STORE)

            assert (rescued.content, len(rescued.failed)) == ("", 1), reply[:end]
