"""The messages of gpt-oss. A header says whether one is a call, reasoning or the answer."""

from thena.parsing.cursor import Place
from thena.parsing.json_calls import declared_name
from thena.parsing.marked import read_arguments
from thena.parsing.parser import Call
from thena.parsing.passages import Passage

OPENERS = ("<|start|>", "<|channel|>")
_CLOSERS = ("<|end|>", "<|return|>", "<|call|>", *OPENERS)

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


def read_call(place: Place) -> list[Call]:
    """Read a message that has a recipient, with or without its special tokens."""
    header = _read_header(place)
    if place.opener.startswith("=") and place.follows("to"):
        header = f"to{header}"
    recipient = header.partition("to=")[2]
    if not recipient.strip() or recipient.startswith("assistant"):
        return place.decline()
    name = declared_name(recipient.replace("<", " <").split()[0], place.tools)
    for word in ("json", "commentary", "analysis"):
        name = name if name in place.tools else name.removesuffix(word)
    in_prose = place.mid_sentence or place.follows(r"(?<!commentary) to")
    if not (place.take("<|message|>") or place.sees("{") or (place.starved and not in_prose)):
        return place.decline()
    place.tool = name
    if place.starved:
        place.fail()
    return [(name, read_arguments(place))]


def open_message(place: Place) -> Passage | None:
    """A message that no parser took for a call."""
    header = _read_header(place)
    if not place.take("<|message|>"):
        place.back(place.start)
        return None
    if "to=" in header:
        return Passage("quoted", _CLOSERS, OPENERS)
    return Passage("reasoning" if "analysis" in header else "answer", _CLOSERS, OPENERS)


def open_stripped_analysis(place: Place) -> Passage | None:
    """Reasoning whose header has become the first word of the reply."""
    is_header = not place.before and place.peek("[A-Z]?")
    return Passage("reasoning", _STRIPPED_CLOSERS, ("=",)) if is_header else None


def _read_header(place: Place) -> str:
    """Read from the opener up to `<|message|>` or the arguments."""
    place.back(place.start)
    words = r"[\w.= \t\r\n-]{0,200}+"
    place.run(words)
    for _ in range(4):
        if place.take(*OPENERS, "<|constrain|>"):
            place.run(words)
    return place.text[place.start : place.at]
