"""Calls that a marker announces. Whatever is wrong with one, it is never the answer."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from thena import wording
from thena.parsing import literals, xml_arguments
from thena.parsing.cursor import MARKUP_STEPS, Place
from thena.parsing.json_calls import calls_in, declared_name, keyed_calls, tool_named_in
from thena.parsing.literals import Broken, problem_of
from thena.parsing.markers import markers_of
from thena.parsing.parser import Call
from thena.parsing.tags import APERTUS, FENCES, FUNCTION_OPENERS, WRAPPERS
from thena.parsing.xml_arguments import INVOKES, read_parameters
from thena.parsing.xml_trees import read_tree

OPENERS = (*WRAPPERS, *FUNCTION_OPENERS, *INVOKES)

_SEPARATORS = ("[ARGS]", "<|tool_sep|>", "<|tool_call_argument_begin|>")
_MOST_WRAPPERS = 8


class NoCall(Broken):
    """Nothing like a call follows a marker."""


def read_block(place: Place) -> Iterator[Call]:
    """Read the calls that a marker opens, unless a sentence only speaks of it."""
    if place.opener == "<ToolCall>" and place.follows(r"(?a:\w)"):  # A type, as in List<ToolCall>.
        return
    place.back(place.start)
    try:
        yield from read_wrapped(place)
    except NoCall:
        if not _is_mentioned(place):
            raise
        place.decline()


def read_wrapped(place: Place) -> Iterator[Call]:
    """Read any wrappers, then one body or several. Models mix wrappers and bodies freely."""
    place.spend(MARKUP_STEPS)
    for _ in range(_MOST_WRAPPERS):
        wrapper = place.take(*WRAPPERS)
        if not wrapper:
            break
        if wrapper.endswith("="):  # An attribute, as in <tool_call id="1">.
            place.run(r"[^<>{\n]{0,200}+>?")
    fenced = place.take(*FENCES)
    calls = _read_body(place)
    if not calls:
        raise NoCall(wording.CUT_OFF if place.starved else wording.MALFORMED)
    while calls:
        yield from calls
        place.tool = ""
        calls = _read_another(place)
    if fenced:
        close_fence(place)


def close_fence(place: Place) -> None:
    """Read a closing fence if one is next, and not the opening of another."""
    ahead = place.peek(r"\s*+(?:`++\w?)?")
    is_cut_short = ahead.endswith("`") and place.at + len(ahead) == len(place.text)
    if ahead.endswith("```") or is_cut_short:
        place.at += len(ahead)


def read_functools(place: Place) -> list[Call]:
    """Read the list after `functools`."""
    place.back(place.start + len("functools"))
    return _read_json(place)


def read_arguments(place: Place) -> dict[str, Any]:
    """Read a JSON object of arguments, which may be fenced."""
    fenced = place.take(*FENCES)
    arguments: dict[str, Any] = literals.decode(place.bracketed(literals.JSON, "{"))
    if fenced:
        close_fence(place)
    return arguments


def read_python_call(place: Place) -> list[Call]:
    """Read `f(a=1)`, or `print(f(a=1))`. Reads nothing if no call is next."""
    start = place.at
    place.run(r"(?:\s*+#.*+)*+\s*+")
    name = place.name()
    printed = name == "print" and name not in place.tools and place.run(r"\(?")
    if printed:
        name = place.name()
    if not name or not place.peek(r"\(?"):
        return place.decline(start)
    place.tool = declared_name(name, place.tools)
    source = place.bracketed(literals.PYTHON, "(")
    arguments = literals.decode(f"{{{source[1:-1]}}}", literals.PYTHON)
    if printed:
        place.expect(")")
    return [(place.tool, arguments)]


def read_python_list(place: Place) -> list[Call]:
    """Read `[f(a=1), g()]`, all or nothing."""
    place.expect("[")
    calls = read_python_call(place)
    while calls and place.expect(",", "]") == ",":
        more = read_python_call(place)
        if not more:
            place.expect("]")
            break
        calls += more
    return calls


def _read_body(place: Place) -> list[Call]:
    """Read whichever body is next. Returns no calls if none is."""
    place.starved = False
    if place.sees("{", "[ {"):
        return _read_json(place)
    if place.take(*FUNCTION_OPENERS):
        return _read_function(place)
    if tag := place.take(*INVOKES):
        opener = next(each for each in INVOKES if markers_of((each,)).whole.match(tag))
        return _read_invoke(place, INVOKES[opener])
    if place.sees("["):
        return read_python_list(place)
    return read_python_call(place) or _read_named(place)


def _read_another(place: Place) -> list[Call]:
    """Read a further call of the same block, if one is next."""
    place.run("}*+")  # Small models close too many braces.
    place.take(";")
    start = place.at
    place.take(",")
    if place.sees('{ "', "{ '"):
        with suppress(NoCall):
            return _read_json(place)
    elif place.text[start - 1] in ");":
        return read_python_call(place) or place.decline(start)
    return place.decline(start)


def _is_mentioned(place: Place) -> bool:
    """Whether a sentence goes on around a marker that no call follows."""
    if place.tool in place.tools:
        return False
    if place.mid_sentence or not place.opener.endswith((">", "]")):
        return place.mid_sentence or not place.starved
    place.decline()
    line = place.peek(r"[^\r\n]{0,400}+").rstrip()
    if not line:
        return not (place.starts_a_line or place.starved)
    return not (re.match(r"[a-zA-Z0-9<{[]", line) or line.endswith((">", "]")))


def _read_json(place: Place) -> list[Call]:
    """Read JSON that a marker vouches for. If it is no call and names no tool, raise `NoCall`."""
    start = place.at
    try:
        value = place.json()
        calls = keyed_calls(value, place.tools) if place.opener.lower() == APERTUS else []
        return calls or calls_in(value, place.tools, marked=True) or place.fail(wording.MALFORMED)
    except ValueError as error:
        place.tool = tool_named_in(place.text[start : place.at], place.tools)
        if problem_of(error) == wording.MALFORMED and not place.tool:
            raise NoCall from None
        raise


def _read_function(place: Place) -> list[Call]:
    """Read on from `<function=`: a name, then JSON or Qwen's parameters."""
    place.take('"')
    name = declared_name(place.name(), place.tools)
    place.take('"')
    place.take(">", "=", ",")
    if place.sees("{", *FENCES):
        place.tool = name
        arguments = read_arguments(place)
        place.run(">?")
        return [(name, arguments)]
    return _read_elements(place, name, xml_arguments.QWEN)


def _read_invoke(place: Place, elements: xml_arguments.Elements) -> list[Call]:
    """Read on from `<invoke name=`: a name, then parameters or JSON."""
    place.take('"', "'")
    name = declared_name(place.name(), place.tools)
    place.take('"', "'")
    attributes = place.run(r"""(?: [\w="' -]{0,80}+)?""")
    if elements is xml_arguments.MINICPM and (attributes.strip() or _is_a_document(place, name)):
        return []
    if place.take("/>"):
        return [(name, {})]
    place.take(elements.value)
    place.take('<|open|>json type="object"<|sep|>')
    if place.sees("{"):
        place.tool = name
        return [(name, read_arguments(place))]
    return _read_elements(place, name, elements)


def _is_a_document(place: Place, name: str) -> bool:
    """Whether `<function name="f"` goes on as XML does that describes a function."""
    ahead = place.peek(r"\s*+(?:/?>\s*+(?:<[^<>]{0,400}+>?|.)?|/)?")
    if re.fullmatch(r"""(?i)\s*>\s*<param(?:eter)? name\s*=\s*["'][^"']*["']\s*>""", ahead):
        return name not in place.tools and is_nested(place)
    is_cut = place.at + len(ahead) == len(place.text) and ahead.count(">") < 2
    if is_cut or ahead.lower().endswith(("</function>", "{")):
        return name not in place.tools or is_nested(place)
    return True


def is_nested(place: Place) -> bool:
    """Whether the opener is indented or follows a start tag, as an element of a document is."""
    inside = r"(?:>\s*\n[ \t]+|<(?!\w*call)\w[^<>|]*(?<!/)>\s*)\Z"
    return not place.after_calls and re.search(inside, place.before) is not None


def _read_elements(place: Place, name: str, elements: xml_arguments.Elements) -> list[Call]:
    """Read the parameters after a name, unless too little says that this is a call."""
    is_tool = name in place.tools
    if place.sees(elements.key):
        is_call = True
    elif place.sees(elements.end, "</tool_call>"):
        is_call = is_tool or not place.mid_sentence
    else:
        is_call = is_tool and (place.starved or not place.mid_sentence)
    if not (name and is_call):
        return []
    place.tool = name
    is_a_tree = elements is xml_arguments.TREE
    return [(name, read_tree(place) if is_a_tree else read_parameters(place, elements))]


def _read_named(place: Place) -> list[Call]:
    """Read a body that starts with the tool's name: Gemma, DeepSeek, Kimi, Mistral, GLM or Hy3."""
    gemma = place.take("call:")
    spaced = place.peek(" ?")
    name = place.name()
    if name == "function" and name not in place.tools and place.take("<|tool_sep|>"):
        if place.sees(*INVOKES):  # Step 3.
            return _read_body(place)
        name, spaced = place.name(), ""
    name = declared_name(name, place.tools)
    if not name:
        return []
    if gemma:
        place.tool = name
        return [(name, literals.decode(place.bracketed(literals.GEMMA, "{"), literals.GEMMA))]
    place.run(r"(?::\d*+)?")  # Kimi numbers its calls.
    if place.take("[CALL_ID]"):
        place.name()
    is_named = name in place.tools or not spaced  # A word after a space may be mere prose.
    separated = place.take(*_SEPARATORS)
    is_glm = place.take("<tool_sep>") or place.opener.lower() == "<tool_call>"
    has_json = place.sees("{", *FENCES)
    if (separated and (has_json or not place.mid_sentence)) or (is_named and has_json):
        place.tool = name
        return [(name, read_arguments(place))]
    if (is_named and is_glm) or place.sees(xml_arguments.GLM.key):
        return _read_elements(place, name, xml_arguments.GLM)
    place.tool = name if name in place.tools and not spaced else ""
    return []
