"""Arguments written as XML-like elements, whose text is typed by the tool's schema."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec import Struct

from thena import wording
from thena.parsing.cursor import Place
from thena.parsing.literals import decode_text
from thena.parsing.markers import markers_of
from thena.parsing.tags import MINIMAX, NAMESPACES
from thena.schema.refs import target_of

_JSON_TYPES = {
    type(None): {"null"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"integer", "number"},
    str: {"string"},
    list: {"array"},
    dict: {"object"},
}
_WORDS = {"true": True, "false": False, "null": None, "none": None}

# A call that lacks its own end marker ends with its wrapper, or where the next call starts.
_CALL_STARTS = (
    *("<tool_call>", "<function=", "<function name=", "<|open|>call "),
    *(f"<{space}invoke name=" for space in NAMESPACES),
)
_CALL_ENDS = (
    *("</tool_call>", "</seed:tool_call>", "</minimax:tool_call>", "<|close|>tools<|sep|>"),
    *(f"</{space}function_calls>" for space in NAMESPACES),
    *_CALL_STARTS,
)


class Elements(Struct, frozen=True):
    """The markers of one XML-like format.

    Attributes:
        key: What comes before a parameter's name.
        value: What comes between the name, with its attributes, and the value.
        close: What ends the value.
        end: What ends the call.
        padded: Whether a value may stand on lines of its own.
        cdata: Whether a value may be wrapped in CDATA.
        head: The pattern of a parameter's name and attributes.
    """

    key: str
    value: str
    close: str
    end: str
    padded: bool = False
    cdata: bool = False
    head: str = "[^<>]{0,400}+"


QWEN = Elements("<parameter=", ">", "</parameter>", "</function>", padded=True)
GLM = Elements(
    *("<arg_key>", "</arg_key> <arg_value>", "</arg_value>", "</tool_call>"),
    head="(?:[^<]|<(?!(?i:/?arg.key|/?arg.value|/?tool.call))){0,400}+",
)
MINICPM = Elements("<param ", ">", "</param>", "</function>", cdata=True)
KIMI = Elements("<|open|>argument ", "<|sep|>", "<|close|>argument<|sep|>", "<|close|>call<|sep|>")
TREE = Elements(f"{MINIMAX}<", ">", f"{MINIMAX}</", f"{MINIMAX}</invoke>")

# The tags that name a tool in an attribute, and the elements that follow each.
INVOKES = {
    **{
        f"<{space}invoke name =": Elements(
            f"<{space}parameter ", ">", f"</{space}parameter>", f"</{space}invoke>"
        )
        for space in NAMESPACES
    },
    "<tool_call name=": Elements("<parameter ", ">", "</parameter>", "</invoke>"),
    "<function name =": MINICPM,
    "<|open|>call tool =": KIMI,
    f"{MINIMAX}<invoke name =": TREE,
}


def read_parameters(place: Place, elements: Elements) -> dict[str, Any]:
    """Read the arguments of a call to `place.tool`, up to the call's end."""
    schema = root = place.tools.get(place.tool, {})
    with suppress(LookupError):
        schema = target_of(root["$ref"], root)
    properties = schema.get("properties", {})
    arguments: dict[str, Any] = {}
    while place.take(elements.key):
        head = place.run(elements.head)
        place.expect(elements.value)
        attributes = dict(re.findall(r"""\b(\w++)\s*+=\s*+["']([^"']*+)""", head))
        key = attributes.get("name", attributes.get("key", head.strip(" \t\r\n\"'")))
        if key in arguments:
            place.fail(wording.MALFORMED)
        text = _read_cdata(place, elements)
        if text is None:
            text = _read_value(place, elements, properties.keys() - {key, *arguments})
        types = types_of(properties.get(key, schema.get("additionalProperties")), root)
        arguments[key] = typed(text, _narrowed(types, attributes))

    place.starved = False
    ends = place.sees(elements.end, *_CALL_ENDS)
    if not ends and not (place.starved and _is_whole(place, arguments, schema)):
        place.fail()
    return arguments


def _is_whole(place: Place, arguments: dict[str, Any], schema: dict[str, Any]) -> bool:
    """Whether a call that lacks its end marker can't have gone on: it gives every parameter."""
    if "properties" not in schema or schema.get("additionalProperties"):
        return False
    if not arguments and any(
        name.startswith(place.tool) for name in place.tools.keys() - {place.tool}
    ):
        return False
    return bool(arguments.keys() >= schema["properties"].keys())


def _narrowed(types: set[str], attributes: dict[str, str]) -> set[str]:
    """The types that a value may have, given those of its schema and what its tag says."""
    match attributes:
        case {"string": "true"}:
            return {"string"}
        case {"string": "false"}:
            return types - {"string"}
        case {"type": stated} if stated in types or not types:
            return {stated}
    return types


def _read_cdata(place: Place, elements: Elements) -> str | None:
    """Read a value that is CDATA, in one section or several. Reads nothing of any other."""
    start, sections = place.at, []
    while elements.cdata and place.take("<![CDATA["):
        place.spend()
        sections.append(place.until("]]>"))
    if sections and place.take(elements.close):
        return "".join(sections)
    place.back(start)
    return None


def _read_value(place: Place, elements: Elements, keys_to_come: set[str]) -> str:
    """Read a value. A closing marker in it is data, unless what follows could follow a value."""
    start, depth, has_namesake = place.at, 0, False
    namesake, searched = elements.close.replace("/", "").removesuffix(">"), start
    stops = markers_of((elements.close, f"> {elements.key}"))
    while marker := place.seek(stops):
        end, place.at = place.at, place.at + len(marker)
        place.spend()
        has_namesake = has_namesake or place.text.find(namesake, searched, end) >= 0
        searched = end
        if marker.startswith(">"):
            depth += 1
            continue
        if depth:
            depth -= 1
        elif _ends_value(place, elements, has_namesake):
            break
        place.at -= 1  # The marker's ">" may be the one before a nested element.
    else:
        place.fail(wording.CUT_OFF)

    text = place.text[start:end]
    if "<" in text and _holds_a_parameter(text, elements, keys_to_come):
        place.fail(wording.MALFORMED)
    return _unpadded(text) if elements.padded else text


def _holds_a_parameter(text: str, elements: Elements, keys_to_come: set[str]) -> bool:
    """Whether a value opens with a parameter, or lost its closing marker and swallowed one.

    A key that is quoted, or that a sentence only speaks of, is data.
    """
    key, value, close = (
        markers_of((marker,)).whole.pattern
        for marker in (elements.key.rstrip("= "), elements.value, elements.close)
    )
    head = rf"""(?:{key})(?:=|\s++(?:name|key)\s*+=|(?<=>))\s*+["']?([\w.-]++)[^<>]{{0,400}}+"""
    if elements is not GLM and re.match(rf"\s*+(?:{key})[\s=>]", text):
        return True
    opening = re.match(rf"\s*+{head}", text)
    unclosed = re.split(close, text)[-1]
    return bool(opening and opening[1] in keys_to_come) or any(
        name in keys_to_come or has_value
        for name, has_value in re.findall(
            rf"""{head}(?!(?:{value})["'`])({value}(?! \w))?""", unclosed
        )
    )


def _ends_value(place: Place, elements: Elements, has_namesake: bool) -> bool:
    """Whether the closing marker just read is the value's own.

    It may instead close a namesake, an element of the same name within the value, or be quoted.
    """
    here, place.starved = place.at, False
    if place.sees(elements.key):
        return True
    if not place.take(elements.end):
        return place.sees(*_CALL_ENDS) or (place.starved and not has_namesake)
    later = None
    if has_namesake or place.peek("[\"'`]?"):
        later = place.seek(markers_of((f"{elements.close} {elements.end}", *_CALL_STARTS)))
    place.back(here)
    return not (later and later.startswith(("</", elements.close)))


def _unpadded(text: str) -> str:
    """`text` without one line break at each end, if it starts on a line of its own."""
    if text.startswith("\r\n"):
        return text[2:].removesuffix("\n").removesuffix("\r")
    return text[1:].removesuffix("\n") if text.startswith("\n") else text


def typed(text: str, types: set[str]) -> Any:
    """`text` as one of `types`, or as any JSON if there are none. Else it stays text."""
    if types == {"string"}:
        return text
    word = text.strip()
    if "string" not in types and types & {"integer", "number"}:
        word = re.sub(r"\A(?:\+|(-))?0*(?=\d)", r"\1", word)
    try:
        value = _WORDS[word.lower()] if word.lower() in _WORDS else decode_text(word)
        json.dumps(value, allow_nan=False)
    except ValueError:
        return text
    if "string" in types and (word == "none" or not _JSON_TYPES[type(value)] & types - {"string"}):
        return text
    return value


def types_of(schema: Any, root: dict[str, Any]) -> set[str]:
    """The JSON types that a schema admits, through references and unions."""
    types: set[str] = set()
    for part in parts_of(schema, root):
        named = part.get("type", [])
        types.update([named] if isinstance(named, str) else named)
        for value in [part["const"]] if "const" in part else part.get("enum", ()):
            types |= _JSON_TYPES.get(type(value), set())
    return types


def parts_of(schema: Any, root: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A schema, and each that its references and unions lead to."""
    pending, followed = [schema], set()
    while pending:
        part = pending.pop()
        if not isinstance(part, dict):
            continue
        yield part
        pending += [*part.get("anyOf", ()), *part.get("oneOf", ()), *part.get("allOf", ())]
        if (reference := part.get("$ref")) and reference not in followed:
            followed.add(reference)
            with suppress(LookupError):
                pending.append(target_of(reference, root))
