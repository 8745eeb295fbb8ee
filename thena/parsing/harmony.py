"""The messages of gpt-oss and Muse, whose header tells a call from reasoning and the answer."""

from collections.abc import Iterable

from thena.parsing.cursor import Place
from thena.parsing.json_calls import declared_name
from thena.parsing.marked import read_arguments, read_wrapped
from thena.parsing.parser import Call
from thena.parsing.passages import Passage
from thena.parsing.tags import CLOSERS

OPENERS = ("<|start|>", "<|channel|>")
_CLOSERS = ("<|end|>", "<|return|>", "<|call|>", "<|eom|>", "<|eot|>", *OPENERS)

# Muse has no channels, and its template has written the start of its first header.
RECIPIENT = "to="
_MUSE_CALLS = ("<atem:function_calls>", "<atem:invoke ")

# With its special tokens stripped, a reply reads "analysisWe need…assistantfinalHere is…".
STRIPPED_ANALYSIS = "analysis"
STRIPPED_OPENERS = (
    "assistant commentary to=functions.",
    "assistantcommentary to=functions.",
    "assistant to=functions.",
    "commentary to=functions.",
    "to=functions.",
    "=functions.",  # Mid-sentence, the "to" before it was not held.
)
_STRIPPED_CLOSERS = (
    "assistantfinal",
    *(f"assistant{channel} to=" for channel in ("", "commentary", "analysis")),
)


def read_call(place: Place) -> Iterable[Call]:
    """Read a message that has a recipient, with or without its special tokens."""
    header = _read_header(place)
    if place.opener.startswith("=") and place.follows("to"):
        header = f"to{header}"
    recipient = header.partition("to=")[2]
    if recipient.strip() == "user":
        return _read_misaddressed(place) or place.decline()
    if recipient.strip() in ("", "self") or recipient.startswith("assistant"):
        return place.decline()
    name = declared_name(recipient.replace("<", " <").split()[0], place.tools)
    for word in ("json", "commentary", "analysis"):
        name = name if name in place.tools else name.removesuffix(word)
    in_prose = place.mid_sentence or place.follows(r"(?<!commentary) to")
    if not place.take("<|message|>"):
        is_text = place.opener == RECIPIENT and not (name in place.tools and place.starved)
        if is_text or not (place.sees("{") or (place.starved and not in_prose)):
            return place.decline()
    place.tool = name
    if place.sees(*_MUSE_CALLS):
        return read_wrapped(place)
    if place.starved:
        place.fail()
    return [(name, read_arguments(place))]


def open_message(place: Place) -> Passage | None:
    """A message that no parser took for a call."""
    header = _read_header(place)
    if not place.take("<|message|>"):
        place.back(place.start)
        return None
    recipient = header.partition("to=")[2].strip()
    if "to=" in header and recipient not in ("self", "user"):
        return Passage("quoted", _CLOSERS, OPENERS)
    is_thought = "analysis" in header or recipient == "self"
    return Passage("reasoning" if is_thought else "answer", _CLOSERS, OPENERS)


def open_stripped_analysis(place: Place) -> Passage | None:
    """Reasoning whose header has become the first word of the reply."""
    is_header = not place.before and place.peek("[A-Z]?")
    return Passage("reasoning", _STRIPPED_CLOSERS, ("=",)) if is_header else None


def _read_misaddressed(place: Place) -> list[Call]:
    """Read a message to the user that is nothing but calls. Amid prose they are an example."""
    calls: list[Call] = []
    if place.take("<|message|>") and place.sees(*_MUSE_CALLS):
        while place.sees(*_MUSE_CALLS):
            calls += read_wrapped(place)
            place.skip(CLOSERS)
    return calls if place.at == len(place.text) or place.sees(*OPENERS) else []


def _read_header(place: Place) -> str:
    """Read from the opener up to `<|message|>` or the arguments."""
    place.back(place.start)
    words = r"[\w./:= \t\r\n-]{0,200}+"
    place.run(words)
    for _ in range(4):
        if place.take(*OPENERS, "<|constrain|>"):
            place.run(words)
    return place.text[place.start : place.at]
