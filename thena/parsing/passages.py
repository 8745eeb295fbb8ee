"""Stretches of a reply that are not searched for calls: reasoning, code and quoted results.

A passage is passed on as it arrives, so only its opener and its closer are ever held.
"""

import re
from typing import Literal, TypeVar

from msgspec import Struct

from thena.parsing.cursor import Place
from thena.parsing.markers import markers_of
from thena.parsing.tags import CLOSERS, REASONING, RESPONSES, RESULTS, SECTIONS

_Closer = TypeVar("_Closer")


class Passage(Struct, frozen=True):
    """A stretch that runs to one of its `closers`, or to the end of the reply.

    `reasoning` and `answer` lose their markers, and `quoted` keeps them. `reasoned` is a closer
    with no opener: the passage is what came before it. A `stray` is a marker alone, which is
    dropped. A closer that ends in one of `unread` has only looked ahead, and leaves that part to be
    read.
    """

    kind: Literal["reasoning", "answer", "quoted", "reasoned", "stray"]
    closers: tuple[str, ...] = ()
    unread: tuple[str, ...] = ()


_SPOKEN_OF = r"""["'”’,.…)]| (?:and|or|to|is|tags?|tokens?|blocks?|markers?)\b"""


def is_only_quoted(place: Place, passage: Passage, closer: str) -> bool:
    """Whether the closer just read is a part of its passage: in code, a string or a draft."""
    if passage.kind == "reasoning" and (end := _closer(closer, SECTIONS)):
        return not _ends_the_reply(place, end, passage.closers)
    if closer.startswith(("`", "~")):
        return closer.endswith(("<", "[")) and not place.starts_a_line
    return closer != "\n" and place.follows("(?<!`)`") and bool(place.peek("`?"))


def open_reasoning(place: Place) -> Passage | None:
    """Reasoning. Within a line, its tag must be closed, and not be one that is spoken of."""
    closer = _closer(place.opener, REASONING)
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
    sections = tuple(SECTIONS) if place.tools else ()
    return Passage("reasoning", (closer, *sections), sections)


def end_reasoning(place: Place) -> Passage | None:
    """The end of reasoning that the template opened, unless a sentence speaks of the tag."""
    if place.mid_sentence or place.follows(r"\.\.\.|…|(?i:<think>)"):
        after = place.peek(r" ?.?")
        goes_on = re.match(" [a-z]", after) or (not after and place.follows(" "))
        if re.match("""["'”’,.;)*]""", after) or (goes_on and not place.after_calls):
            return None
    return Passage("reasoned")


def open_response(place: Place) -> Passage | None:
    """An answer between markers."""
    closers = _closer(place.opener, RESPONSES)
    return Passage("answer", closers) if closers and not place.mid_sentence else None


def drop_stray(place: Place) -> Passage | None:
    """The end of an answer or of a turn, unless a sentence goes on around it."""
    return None if place.mid_sentence and place.peek("[^<\n]?") else Passage("stray")


def open_result(place: Place) -> Passage | None:
    """A tool's result, repeated back."""
    closer = _closer(place.opener, RESULTS)
    if closer is None or (place.mid_sentence and not place.sees("{", "[")):
        return None
    return Passage("quoted", (closer,))


def open_code(place: Place) -> Passage | None:
    """A fenced block, or inline code, which ends with its line at the latest."""
    place.back(place.start)
    fence = place.run(r"`++|~++")
    if len(fence) > 8:  # A rule or an underline.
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


def open_json_answer(place: Place) -> Passage | None:
    """JSON that starts a line, up to a line that starts with a tag."""
    return Passage("quoted", ("\n<",), ("<",)) if place.starts_a_line else None


def _ends_the_reply(place: Place, end: str, others: tuple[str, ...]) -> bool:
    """Whether `end` comes before any of the `others`, with nothing after it. The cursor stays."""
    here = place.at
    place.seek(markers_of((end, *others)))
    is_last = bool(place.take(end))
    if is_last:
        place.skip(CLOSERS)
        is_last = place.at == len(place.text)
    place.back(here)
    return is_last


def _closer(opener: str, closers: dict[str, _Closer]) -> _Closer | None:
    return closers.get(opener.lower().replace("｜", "|").replace("▁", "_"))
