"""The names that secrets stand under, and the patterns that lead from a name to its value."""

import re
from functools import cache, lru_cache

MASK = "[REDACTED]"

_PASSWORD = r"pass(?:words?|wd|phrase)|[_-]pass"
_KEY = r"(?:api|access|account|auth|encryption|master|private|secret|signing)[_-]?keys?"
# These are also everyday words, so what follows one must look the part.
WORD = r"secrets?|token|credentials?|authorization|cookie|pwd"
NAME = rf"(?:{_PASSWORD}|{_KEY}|(?P<everyday>{WORD}))"
_HARMLESS_NAME = (
    r"(?:page|next|continuation|[be]os|pad|unk|stop|(?<![a-z])per|max)[_-]?token$"
    r"|(?:first|second|forward|backward)[_-]pass$"
)

_TYPED = r""": ?(?:str|string|Optional\[str\]|str \| None) ?=(?= ?\\{0,7}["'])"""
# What leads from a name to its value, as in `": `, ` = `, or Markdown's `:** `.
ASSIGNED = (
    r"""(?P<closed>\\{0,7}["']\]?)?"""
    rf"(?P<gap>[*`]{{0,3}}+[ \t]{{0,40}}+(?:=>|:=|{_TYPED}|[:\uff1a](?:\*\*(?= ))?+|=(?!=))"
    r"[ \t]{0,40}+`?(?:(?<=: )(?:!![a-z]{1,9}|&[a-z_-]{1,40}) )?+)"
)
# As in Kubernetes' `name: DB_PASSWORD`, with `value: ...` on the next line.
THEN_VALUE = r"""(?:(?:[\\"',\s]|(?<=\\)[nr]){1,99}+value)?"""
FIELD = (
    rf"""(?<![\w-])(?=[\w-]++{THEN_VALUE}[\\"'\]*` \t]{{0,48}}+[:=\uff1a])"""
    rf"(?P<name>[\w-]*{NAME}){THEN_VALUE}{ASSIGNED}"
    # The value may be on the next line, if quotes or brackets show that this is no prose.
    r"""(?:(?:\s|\\{1,4}[nrt]){1,200}+(?(closed)|(?<=[ \t])(?=\\{0,7}["'\[{])))?+"""
)
# A string ends at the quote that opened it, with as many backslashes as that one had.
QUOTE = r"""[bfr]?(?P<quote>(?P<escape>\\{0,7}+)["'])"""
IN_QUOTES = r"(?:(?!(?P=quote))(?:(?P=escape)\\(?P=escape).|.))"
PLACEHOLDER = r"\$[A-Z_]+|\$[{(].*|\{++ ?[\w.]* ?\}+|<.*>|%s|%\(\w+\)s|[*.•…|_ #-]*|[|>][\d+-]{,2}"
CODE = (
    r"(?i:none|null|nil|undefined|true|false|str|string|bytes|int|bool|any|secretstr|optional"
    r"|required|await|new|not|lambda)"
)


@cache
def compiled(pattern: str) -> re.Pattern[str]:
    """A pattern is compiled on first use, which keeps importing thena quick."""
    return re.compile(pattern, re.ASCII)


def is_secret_name(name: str) -> bool:
    """Whether a field of this name, such as `api_key` or `dbPassword`, holds a secret."""
    return _is_secret_ending(name[-40:]) and name not in ("PWD", "OLDPWD")


@lru_cache(maxsize=1024)
def _is_secret_ending(ending: str) -> bool:
    ending = ending.lower()
    return bool(compiled(f"{NAME}$").search(ending)) and not compiled(_HARMLESS_NAME).search(ending)


def is_password_name(name: str) -> bool:
    """Whether even a number is a secret under this name, as it is not under `token`."""
    return bool(compiled(rf"(?i)(?:{_PASSWORD}|{_KEY})$").search(name[-40:]))
