"""Calls that only their shape announces. Each must name a declared tool, or it is content."""

import re
from contextlib import suppress

from thena import wording
from thena.parsing import literals, marked, tags
from thena.parsing.cursor import Place
from thena.parsing.json_calls import calls_in, looks_like_a_call, tool_named_in
from thena.parsing.literals import problem_of
from thena.parsing.marked import NoCall, close_fence, read_arguments, read_python_list, read_wrapped
from thena.parsing.markers import markers_of
from thena.parsing.parser import Call

JSON_OPENERS = ('{ "', "{ '", '[ { "', "[ { '")

# What comes before a value that is assigned, passed to a function or quoted.
_IN_CODE = r"""= ?|\w\(|\w ["']"""


def read_bare_json(place: Place) -> list[Call]:
    """Read JSON that stands alone or amid prose. Data is stepped over, with all that it holds."""
    place.run(r"""[^"'{\n]{0,200}+""")  # The first key.
    if not place.sees('" :', "' :"):
        return place.decline()
    place.back(place.start)
    name = re.split(r"(?a)[^\w-]", place.before)[-1] if place.follows(r"\w") else ""
    if name in place.tools:
        return _read_rest_of_function_tag(place, name)
    calls = _read_values(place)
    if not calls or place.follows(f"{_IN_CODE}|Observation: ?"):
        return []
    is_nested = place.follows(r"[:,[]\s*") and _is_followed_by_a_member(place)
    is_a_name = place.mid_sentence and not looks_like_a_call(place.text[place.start : place.at])
    return [] if is_nested or is_a_name else calls


def read_inline_code(place: Place) -> list[Call]:
    """Read JSON in backticks that is the whole reply. Amid prose it would be an example."""
    if place.before.strip():
        return []
    place.back(place.start + 1)
    calls = _read_values(place)
    if calls and place.take("`") and not place.peek(r"\s*+.?").strip():
        return calls
    return place.decline(place.start)


def read_introduced_json(place: Place) -> list[Call]:
    """Read JSON after an opener that may as well be prose, such as `<tools>`."""
    fenced = place.take(*tags.FENCES)
    calls = _read_values(place) if place.sees(*JSON_OPENERS) else []
    if calls and fenced:
        close_fence(place)
    return calls or place.decline()


def read_fence(place: Place) -> list[Call]:
    """Read a fence that holds calls. Any other is left to be a quoted passage."""
    place.back(place.start)
    language = place.run(r"`*+[ \t]*+\w*+").strip("` \t").lower()
    calls: list[Call] = []
    if language in {"tool_code", "tool_call", "tool_calls"}:
        calls += read_wrapped(place)
    elif language in {"", "json"} or (language == "xml" and not place.before.strip()):
        while more := read_any_calls(place):
            calls += more
            place.skip(tags.CLOSERS)
    if not calls:
        return place.decline()
    close_fence(place)
    return calls


def read_bare_python(place: Place) -> list[Call]:
    """Read `[f(a=1)]`, unless it is a part of code or of a sentence."""
    if place.follows(rf"{_IN_CODE}|[a-zA-Z0-9_]"):
        return []
    place.back(place.start)
    try:
        calls = read_python_list(place)
    except ValueError as error:
        is_code = not place.starts_a_line or place.sees("for ")
        if problem_of(error) == wording.MALFORMED and is_code:
            return []
        raise
    line = place.peek(r"[ \t]*+.?")
    if line.startswith("(") or (place.mid_sentence and line.strip() not in {"", "<"}):
        return []
    return calls


def read_name_and_json(place: Place) -> list[Call]:
    """Read a tool's name and its arguments: on two lines, or with the rest of a function tag."""
    brace = place.at - 1
    place.back(place.start)
    place.take(">>>", "<function>", "function=", "=")
    name = place.tool = place.name()
    on_its_own_line = "\n" in place.peek(r"\s*+") and (
        place.starts_a_line or place.opener.startswith(">>>")
    )
    place.take(">")
    try:
        arguments = read_arguments(place)
    except ValueError as error:
        if problem_of(error) == wording.CUT_OFF and (on_its_own_line or place.starts_a_line):
            raise
    else:
        declared = place.tools.get(name, {}).get("properties", arguments)
        if place.sees("</function>") or (on_its_own_line and arguments.keys() <= declared.keys()):
            return [(name, arguments)]
    if place.sees("</function>"):
        place.fail(wording.MALFORMED)
    return place.decline(brace)


def read_action(place: Place) -> list[Call]:
    """Read a ReAct step, or Command R's older form. What it invents after the call is dropped."""
    calls = read_introduced_json(place)
    if not calls:
        place.take("`")
        name = place.name()
        place.take("`")
        place.starved = False
        has_input = place.take("Action Input:")
        if name in place.tools:
            is_call = has_input or place.starved
        else:
            is_call = (
                has_input and name.lower() not in {"", "none"} and place.sees("{", *tags.FENCES)
            )
        if not is_call:
            return place.decline()
        place.tool = name
        calls = [(name, read_arguments(place))]
    if place.sees("Observation:", "Final Answer:"):
        place.seek(markers_of(tags.REASONING_CLOSERS))
        place.hides_prose = True
    return calls


def read_any_calls(place: Place) -> list[Call]:
    """Read the calls that are next, with a marker or without. Else read nothing."""
    start = place.at
    if place.sees(*marked.OPENERS):
        with suppress(NoCall):
            return list(read_wrapped(place))
    elif place.sees(*JSON_OPENERS):
        return _read_values(place) or place.decline(start)
    return place.decline(start)


def _read_values(place: Place) -> list[Call]:
    """Read JSON values in a row for as long as they are calls. A first that is not stays read."""
    calls = _read_value(place)
    while calls:
        end = place.at
        more = place.take(";", ",") and place.sees(*JSON_OPENERS) and _read_value(place)
        if not more:
            place.back(end)
            place.take(";")
            break
        calls += more
    return calls


def _read_value(place: Place) -> list[Call]:
    """Read one JSON value. A broken one is a failed call only if it set out to call a tool."""
    start = place.at
    try:
        source = place.bracketed(literals.JSON, "{", "[")
        if not any(name in source or not name.isascii() for name in place.tools):
            return []
        calls = calls_in(literals.decode(source), place.tools, marked=False)
    except ValueError as error:
        source = place.text[start : place.at]
        place.tool = tool_named_in(source, place.tools)
        is_call = place.tool in place.tools and looks_like_a_call(source)
        if is_call and not (problem_of(error) == wording.MALFORMED and _is_example(place, source)):
            raise
        if problem_of(error) == wording.TOO_LARGE:
            place.rest()
        return []
    return calls if any(name in place.tools for name, _ in calls) else []


def _is_followed_by_a_member(place: Place) -> bool:
    """Whether what comes next closes a larger value, or is its next key."""
    return place.sees("]", "}") or place.peek(r'\s*+(?:,\s*+(?:"\w*+"?:?)?)?').endswith(":")


def _is_example(place: Place, source: str) -> bool:
    """Whether prose leads up to JSON with `...` or `<value>` in it."""
    has_a_gap = re.search(r"[:,{[]\s*+(?:\.\.\.|…)", source) or len(place.peek(r"(?:<\w?)?")) == 2
    return bool(has_a_gap and place.before.strip())


def _read_rest_of_function_tag(place: Place, name: str) -> list[Call]:
    """Read the end of `f{"a": 1}</function>`, whose name came mid-sentence and so was not held."""
    try:
        arguments = read_arguments(place)
    except ValueError:
        return []
    return [(name, arguments)] if place.sees("</function>") else []
