"""Stretches of a reply that are not searched for calls: reasoning, code and quoted results.

A passage is passed on as it arrives, so only its opener and its closer are ever held.
"""

import re
from collections.abc import Callable
from typing import Literal, NamedTuple

from thena.parsing.cursor import Place
from thena.parsing.markers import markers_of


class Passage(NamedTuple):
    """A stretch that runs to one of its `closers`, or to the end of the reply.

    `reasoning` and `answer` lose their markers, and `quoted` keeps them. `reasoned` is a closer
    with no opener: the passage is what came before it. A closer that ends in one of `unread` has
    only looked ahead, and leaves that part to be read.
    """

    kind: Literal["reasoning", "answer", "quoted", "reasoned"]
    closers: tuple[str, ...] = ()
    unread: tuple[str, ...] = ()


_TAGS = ("think", "thinking", "thought", "reasoning", "reasoning_scratchpad", "seed:think")
_REASONING = {
    "[think]": "[/think]",
    "<|start_thinking|>": "<|end_thinking|>",
    "<|channel>thought": "<channel|>",
}
_RESULTS = {
    "<tool_response>": "</tool_response>",
    "<tool_result>": "</tool_result>",
    "<function_results>": "</function_results>",
    "<|tool_response>": "<tool_response|>",
    "<start_function_response>": "<end_function_response>",
    "[tool_results]": "[/tool_results]",
    "[tool_result]": "[end_tool_result]",
}

REASONING_CLOSERS = (*(f"</{tag} >" for tag in _TAGS), *_REASONING.values())
HARMONY_OPENERS = ("<|start|>", "<|channel|>")
_HARMONY_CLOSERS = ("<|end|>", "<|return|>", "<|call|>", *HARMONY_OPENERS)

# With its special tokens stripped, a gpt-oss reply reads "analysisWe need…assistantfinalHere is…".
STRIPPED_ANALYSIS = "analysis"
_STRIPPED_CLOSERS = (
    "assistantfinal",
    *(f"assistant{channel} to=" for channel in ("", "commentary", "analysis")),
)

_SPOKEN_OF = r"""["'”’,.…)]| (?:and|or|to|is|tags?|tokens?|blocks?|markers?)\b"""


def read_harmony_header(place: Place) -> str:
    """Read a message's header, from its opener up to `<|message|>` or the arguments."""
    place.back(place.start)
    words = r"[\w.= \t\r\n-]{0,200}+"
    place.run(words)
    for _ in range(4):
        if place.take(*HARMONY_OPENERS, "<|constrain|>"):
            place.run(words)
    return place.text[place.start : place.at]


def is_only_quoted(place: Place, closer: str) -> bool:
    """Whether the closer just read is a part of its passage: in inline code, or in a string."""
    if closer.startswith(("`", "~")):
        return closer.endswith(("<", "[")) and not place.starts_a_line
    return closer != "\n" and place.follows("(?<!`)`") and bool(place.peek("`?"))


def _reasoning(place: Place) -> Passage | None:
    closer = _closer(place, _REASONING)
    if closer is None:
        tag = place.opener[1:].lower()
        attributes = place.run(r"(?:\s[^<>]{0,200}+)?")
        if attributes.endswith("/") or not place.run(">?"):
            return None
        closer = f"</{tag} >"
    if not place.starts_a_line:
        inside = place.at
        if place.mid_sentence and re.match(_SPOKEN_OF, place.peek(r"(?: \w*+|.)?")):
            return None
        closed = place.seek(markers_of((closer,)))
        empty = place.at == inside
        place.back(inside)
        if not closed:  # It stays content, but what runs on from it may still be a draft.
            return None if place.mid_sentence or place.peek(r"\s?") else Passage("quoted")
        if empty and place.mid_sentence:
            return None
    return Passage("reasoning", (closer,))


def _lone_closer(place: Place) -> Passage | None:
    if place.mid_sentence or place.follows(r"\.\.\.|…|(?i:<think>)"):
        after = place.peek(r" ?.?")
        goes_on = re.match(" [a-z]", after) or (not after and place.follows(" "))
        if re.match("""["'”’,.;)*]""", after) or (goes_on and not place.after_calls):
            return None
    return Passage("reasoned")


def _harmony(place: Place) -> Passage | None:
    header = read_harmony_header(place)
    if not place.take("<|message|>"):
        place.back(place.start)
        return None
    if "to=" in header:
        return Passage("quoted", _HARMONY_CLOSERS, HARMONY_OPENERS)
    if "analysis" in header:
        return Passage("reasoning", _HARMONY_CLOSERS, HARMONY_OPENERS)
    return Passage("answer", _HARMONY_CLOSERS, HARMONY_OPENERS)


def _stripped_analysis(place: Place) -> Passage | None:
    is_header = not place.before and place.peek("[A-Z]?")
    return Passage("reasoning", _STRIPPED_CLOSERS, ("=",)) if is_header else None


def _response(place: Place) -> Passage | None:
    return None if place.mid_sentence else Passage("answer", ("<|END_RESPONSE|>",))


def _result(place: Place) -> Passage | None:
    closer = _closer(place, _RESULTS)
    if closer is None or (place.mid_sentence and not place.sees("{", "[")):
        return None
    return Passage("quoted", (closer,))


def _code(place: Place) -> Passage | None:
    place.back(place.start)
    fence = place.run(r"`++|~++")
    if len(fence) > 8:
        return None
    if len(fence) >= 3:
        label = place.peek(r"[^`\n]{0,80}+\n?" if place.starts_a_line else r"[\w+#-]{0,20}+\r?\n?")
        if label.endswith("\n"):
            # A fence left open in reasoning must not hide the tag that makes drafts of its calls.
            unclosed = ("\n</think>",) if place.after_calls else ()
            closers = (f"{fence} \n", f"{fence}<", f"{fence}[", *unclosed)
            return Passage("quoted", closers, ("<", "[", "</think>"))
    if fence[0] == "~" or place.follows("[a-zA-Z0-9]") or (fence == "`" and place.peek(r"\s?")):
        return None
    return Passage("quoted", (fence, "\n"))


def _json_answer(place: Place) -> Passage | None:
    return Passage("quoted", ("\n<",), ("<",)) if place.starts_a_line else None


def _closer(place: Place, closers: dict[str, str]) -> str | None:
    opener = place.opener.lower().replace("｜", "|").replace("▁", "_")
    return closers.get(opener)


Opening = tuple[tuple[str, ...], Callable[[Place], Passage | None]]

PASSAGES: tuple[Opening, ...] = (
    ((*(f"<{tag}" for tag in _TAGS), *_REASONING), _reasoning),
    (REASONING_CLOSERS, _lone_closer),
    (HARMONY_OPENERS, _harmony),
    ((STRIPPED_ANALYSIS,), _stripped_analysis),
    (("<|START_RESPONSE|>",), _response),
    (tuple(_RESULTS), _result),
    (("`", "~~~"), _code),
)

# Where no parser steps over JSON, this keeps a reasoning tag in one of its strings as data.
JSON_ANSWER: Opening = (('{ "', '[ { "'), _json_answer)
