"""Markup of no known format that is plainly meant as a call. It fails, so it is never the answer.

A tag's name must speak of a call, be a tool's, or be a special token. Ordinary XML has such tags
too, so the less that the name says, the more must follow it.
"""

import re

from thena import wording
from thena.parsing import harmony, marked, tags, unmarked
from thena.parsing.cursor import Place
from thena.parsing.json_calls import declared_name
from thena.parsing.markers import ANY_PREFIX
from thena.parsing.parser import ANY_TOOL, Call

_STEMS = ("tool", "call", "func", "invo", "action", "exec")
OPENERS = (
    *(f"{bracket}{ANY_PREFIX}{stem}" for bracket in "<[" for stem in _STEMS),
    *(f"<{ANY_TOOL}", "<|"),
)

_KNOWN = (
    *(*marked.OPENERS, *harmony.OPENERS, *tags.REASONING, *tags.REASONING_CLOSERS),
    *(*tags.RESPONSES, *tags.STRAYS, *(f"<{tag}>" for tag in tags.THINKING_TAGS)),
)

_TAG = r"[<[]{1,2}+[^][<>\n]{0,200}+[]>]{0,2}+"
_AHEAD = r"(?s).{0,400}+"
_NAME = r"[\w./-]++"

# These are said of the words of a tag's name, each of which stands between spaces.
_MAY_CALL = r" (?:tool|call|func|function|invoke|invocation|action|exec|execute)s? "
_CALLS = r" (?:tool|func|function)s? (?:calls?|use|invo\w+) | (?:call|use|invoke) .*tool "
_IS_NO_CALL = r" (?:result|response|output|return|error|def|desc|spec|list|log|example|end )"

# What may stand between a call's first tag and the tool's name, and what comes after that name.
_LEAD = r"(?:<(?:server\w*+>[^<>]*+|[^<>]*+>)|[^\w<]|(?:name|tool|function|call|print)\b|\d++)*+"
_OPENS_ARGUMENTS = r"""["']?\s*+(?:[]<>{(]|/>|[\w-]++\s*+[=:]|\Z)"""
_OPENS_A_VALUE = r"""(?:["']?\s*+[=:>]|</\w*?(?:key|name)|["'] value=)"""
_DESCRIBES = r"(?i)<(?:desc|summary|doc|return|result)|\b(?:description|required)[\"=]"


def read_unknown(place: Place) -> list[Call]:
    """Read a known body in an unknown wrapper. Fail any other call, and leave what is none."""
    place.back(place.start)
    tag = place.peek(_TAG)
    label = re.split(r"""[\s=>\]"']|/>""", tag.lstrip("<["), maxsplit=1)[0]
    is_code = label.isalnum() and place.follows(r"(?a:\w)")  # As in List<ToolCall>.
    if is_code or _has_a_parser(place):
        return []
    if label in place.tools and tag[0] == "<" and _holds_only_arguments(place, label):
        place.tool = label
        place.fail(wording.MALFORMED)
    words, is_token = _words_of(label), label.startswith(("|", "｜"))
    may_call = bool(re.search(_MAY_CALL, words))
    if not (may_call or is_token) or re.search(_IS_NO_CALL, words):
        return []
    is_plain = (may_call and is_token) or bool(re.search(_CALLS, words))
    if calls := _read_known_body(place, tag):
        return calls if is_plain else place.decline(place.start)
    if _is_a_call(place, tag, is_plain=is_plain):
        place.fail(wording.MALFORMED)
    return []


def _has_a_parser(place: Place) -> bool:
    """Whether a known marker is next, which is its own reader's to judge."""
    return place.sees(*_KNOWN) and not place.sees("<function name=")


def _read_known_body(place: Place, tag: str) -> list[Call]:
    """Read the tag, calls that need no marker or have their own, and its closer. Or nothing."""
    place.at += len(tag)
    calls = unmarked.read_any_calls(place)
    if not calls:
        return place.decline(place.start)
    place.skip(tags.CLOSERS)
    closer = place.peek(rf"\s*+(?:{_TAG})?")
    if re.search(r"(?i)[<[]\W?/|end|suffix", closer):
        place.at += len(closer)
    return calls


def _is_a_call(place: Place, tag: str, *, is_plain: bool) -> bool:
    """Whether enough follows a tag. One that `is_plain` can mean nothing but a call."""
    ahead = place.peek(_AHEAD)
    body = ahead[len(tag) :]
    if tag[0] == "[" and re.match(r"\((?!\w+=)|:\s*\w+:/|\[\w*\]", body):  # A Markdown link.
        return False
    stands_alone = not (place.mid_sentence or marked.is_nested(place))
    place.tool, rest = _subject(place, ahead)
    if not place.tool:
        has_body = re.match(rf"\s*+(?:[{{[]|<(?!/)|{_NAME}\s*+(?:[({{]|<(?!/)))", body)
        has_parameter = re.match(r'\s*+<[\w:]*?parameter name="\w+">', body)
        return stands_alone and bool(has_body if is_plain else has_parameter and "invoke" in tag)
    parameters = "|".join(map(re.escape, place.tools[place.tool].get("properties", ())))
    given = parameters and re.search(rf"(?<!\w)(?:{parameters}){_OPENS_A_VALUE}", rest)
    is_given = bool(given) or rest.startswith("()")
    if is_plain:
        return is_given or not place.mid_sentence
    is_unmarked = place.tool not in tag and re.match(rf"\s*+(?:[{{[`]|{_NAME}\n\s*+{{)", body)
    is_invoked = re.match(r"(?i)\W++(?:\w++:)?(?:call|invoke)\b(?!-)", tag) and stands_alone
    is_data = re.search(_DESCRIBES, ahead) or marked.is_nested(place)
    return bool(is_given or is_invoked) and not (is_unmarked or is_data)


def _subject(place: Place, ahead: str) -> tuple[str, str]:
    """The tool that markup names before it says anything else, and what follows that name."""
    for word in re.finditer(_NAME, ahead):
        name = declared_name(word[0], place.tools)
        if name in place.tools and word.start() > 1:
            after_the_tag = re.split(r"[]>]|\Z", ahead[: word.start()], maxsplit=1)[1]
            lead, rest = re.sub(r"<[^<>]*+\Z", "", after_the_tag), ahead[word.end() :]
            is_subject = re.fullmatch(_LEAD, lead) and re.match(_OPENS_ARGUMENTS, rest)
            return (name, rest) if is_subject else ("", "")
    return "", ""


def _holds_only_arguments(place: Place, name: str) -> bool:
    """Whether an element that has a tool's name holds its parameters, and no other data."""
    if place.mid_sentence or marked.is_nested(place):
        return False
    element = place.peek(_AHEAD)[len(name) + 1 :].partition(f"</{name}>")[0]
    if "}</function>" in element:  # A function tag that lost its start, which is read.
        return False
    if re.match(r"[^<>]*/>", element):
        element = element.partition("/>")[0]
    if not element.strip("> \n"):
        return "_" in name  # Else it may be HTML.
    element = re.sub(r"(?s)<(\w++)>.*?(?:</\1>|\Z)", r"<\1>", element)  # Values may hold tags.
    keys = {"".join(key) for key in re.findall(r"""<(\w++)[ >]|\b(\w++)(?:=["']|":)""", element)}
    return bool(keys) and keys <= place.tools[name].get("properties", {}).keys()


def _words_of(label: str) -> str:
    """The words of a name such as `acme:toolCall`, in lower case and between spaces."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", label)
    return re.sub(r"\b(tool|function)(?=call)", r"\1 ", f" {' '.join(words)} ".lower())
