"""Why a model stopped, in any server's words. Gateways pass on the words of other protocols."""

import re
from functools import lru_cache

from thena.providers.base import Finish
from thena.providers.http.faults import reported

_CUT = r"length|max.*token|token.*limit|context.?window|truncat"
_REFUSED = r"content.?filter|refus|safety|sensitive|recitation|block|prohibit|spii|guardrail|toxic"
_ENDED = (
    r"^(stop|stopped|sequence|string|word|eos|eot|token|end|of|turn|text|normal|natural|done"
    r"|completed?|finish|finished|reason|success|tool|function|calls?|use|pause|compaction|[\W_])*$"
)
_FINISHES: dict[Finish, str] = {"length": _CUT, "refusal": _REFUSED, "stop": _ENDED}


@lru_cache(maxsize=64)
def finish_of(reason: str | None) -> Finish:
    """What `reason` means. One that is not made of harmless words alone raises `Fault`."""
    for finish, words in _FINISHES.items():
        if re.search(words, (reason or "")[:100].lower()):
            return finish
    raise reported(f"generation ended with {reason!r}")
