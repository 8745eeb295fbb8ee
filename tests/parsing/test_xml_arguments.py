"""No XML-like format lets a tool run with another parameter's markup as its argument."""

import pytest

from tests.parsing.replies import read

# The start of a call, of a parameter, and the end of each.
FORMATS = {
    "qwen": ("<function=write_note>", "<parameter={}>", "</parameter>", "</function>"),
    "glm": (
        "<tool_call>write_note",
        "<arg_key>{}</arg_key><arg_value>",
        "</arg_value>",
        "</tool_call>",
    ),
    "invoke": ('<invoke name="write_note">', '<parameter name="{}">', "</parameter>", "</invoke>"),
    "minicpm": ('<function name="write_note">', '<param name="{}">', "</param>", "</function>"),
    "kimi": (
        '<|open|>call tool="write_note" index="1"<|sep|>',
        '<|open|>argument key="{}" type="string"<|sep|>',
        "<|close|>argument<|sep|>",
        "<|close|>call<|sep|>",
    ),
    "dsml": (
        '<｜DSML｜invoke name="write_note">',
        '<｜DSML｜parameter name="{}" string="true">',
        "</｜DSML｜parameter>",
        "</｜DSML｜invoke>",
    ),
}


def spelled(family, shape, gap=""):
    """`shape` as markup: `(` and `)` are a call's ends, `key=` opens a value and `;` closes it."""
    start, key, close, end = FORMATS[family]
    tags = {"(": start, ")": end, ";": close}
    return gap.join(
        key.format(word[:-1]) if word.endswith("=") else tags.get(word, word)
        for word in shape.split("|")
    )


@pytest.mark.parametrize("gap", ["", "\n", "\r\n  "])
@pytest.mark.parametrize("family", FORMATS)
@pytest.mark.parametrize(
    "shape",
    [
        "(|path=|body=|b|;|)",
        "(|path=|body=|b|;|;|)",
        "(|path=|other=|b|;|)",
        "(|path=|a|body=|b|;|)",
        "(|path=|a|body=| b|;|)",
        "(|path=|a|other=|b|;|)",
        "(|path=|a|path=|b|;|)",
        "(|path=|<a>|body=|b|;|)",
        "(|path=|a|other=|b|;|body=|c|;|)",
        "(|path=|a|;|body=|b|)",
        "(|path=|a|;|body=|b|)|(|path=|c|;|body=|d|;|)",
    ],
)
def test_a_value_that_is_not_closed_or_opens_with_a_parameter_fails_its_call(family, shape, gap):
    rescued = read(spelled(family, shape, gap), size=5)

    assert (rescued.calls, rescued.content) == ((), "")
    assert [(call.name, bool(call.error)) for call in rescued.failed] == [("write_note", True)]


@pytest.mark.parametrize("family", ["qwen", "invoke"])
@pytest.mark.parametrize("nested", ["<parameter>", "<parameter=x>", '<parameter name="x">'])
def test_a_nested_parameter_fails_its_call_in_any_spelling(family, nested):
    rescued = read(spelled(family, f"(|body=|{nested}1|;|;|)"), size=5)

    assert (rescued.calls, len(rescued.failed)) == ((), 1)


@pytest.mark.parametrize("family", FORMATS)
@pytest.mark.parametrize("shape", ["Write `|path=|` first.", "Write |x=| first.", "<parameters/>"])
def test_a_parameter_that_a_value_speaks_of_is_data(family, shape):
    (call,) = read(spelled(family, f"(|body=|{shape}|;|)"), size=5).calls

    assert call.arguments == {"body": spelled(family, shape)}
