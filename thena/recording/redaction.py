"""Finding secrets in text, by their shape or by the name that they stand under.

Each pattern is anchored, and no repeat can backtrack into another, so time is linear in the text.
"""

import base64
import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple, TypeAlias

Redact: TypeAlias = Callable[[str], str]

MASK = "[REDACTED]"

_PASSWORD = r"pass(?:word|wd|phrase)|[_-]pass"
_KEY = r"(?:api|access|account|auth|encryption|master|private|secret|signing)[_-]?key"
# These are also everyday words, so what follows one must look the part.
_WORD = r"secret|token|credentials?|authorization|cookie|pwd"
_NAME = rf"(?:{_PASSWORD}|{_KEY}|{_WORD})"
_SECRET_NAME = f"{_NAME}$"
_HARMLESS_NAME = (
    r"(?:page|next|continuation|[be]os|pad|unk|stop|(?<![a-z])per|max)[_-]?token$"
    r"|(?:first|second|forward|backward)[_-]pass$"
)

# In JSON text, the letter of an escape such as \n may come right before a secret.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%20)|(?<=%3D))"
# What leads from a name to its value, as in `": ` or ` = `.
_ASSIGNED = r"""(?P<closed>\\{0,7}["']\]?)?(?P<gap>[ \t]{0,40}+(?:=>|:=|:|=(?!=))[ \t]{0,40}+)"""
_FIELD = rf"""(?<![\w-])(?=[\w-]++[\\"'\] \t]{{0,48}}+[:=])(?P<name>[\w-]*{_NAME}){_ASSIGNED}"""
_QUOTED = (
    r"""[bfr]?(?P<quote>(?P<escape>\\{0,7}+)["'])"""
    # In `input("Password: ")`, the quote ends a string and opens none.
    r"(?(closed)|(?! ?[+%] |[,;:)]++(?:\s|$)|\)?\.\w++\())"
    # The value ends at the quote that opened it, with as many backslashes as that one had.
    r"(?P<secret>(?:(?!(?P=quote))(?:(?P=escape)\\(?P=escape).|.))+)"
)
# A value without quotes, which is no call or container. It ends where a space or a field begins.
_BARE = (
    r"(?![A-Za-z_][\w.]*+[(\[])(?![\[{(=:])"
    r"""(?P<secret>(?:[^\s,;&"'`<>\\]|[,;&](?![\w.-]{1,40}[=:]|[\s"']|$))+(?<![)\]}.:]))"""
)
_KEY_SHAPES = (
    r"sk-(?=[\w-]{0,40}?(?:\d|[A-Za-z]{16}))[\w-]{16,}+",  # OpenAI, Anthropic, OpenRouter
    r"(?:[sr]k_(?:live|test)|whsec)_[A-Za-z0-9]{10,}+",  # Stripe
    r"(?:gh[pousr]|hf|gsk|npm|r8)_[A-Za-z0-9]{20,}+",  # GitHub, Hugging Face, Groq, npm, Replicate
    r"(?:xai|pplx)-[A-Za-z0-9]{20,}+",
    r"(?:github_pat_|glpat-|pypi-AgE|AIza|ya29\.)[\w-]{20,}+",  # the last two are Google's
    r"(?:xox[abeprs]|xapp)-[A-Za-z0-9-]{10,}+",  # Slack
    r"A[KS]IA[A-Z0-9]{16,}+",  # AWS
)
_PLACEHOLDER = r"\$[A-Z_]+|\$[{(].*|\{+ ?[\w.]* ?\}+|<.*>|%s|%\(\w+\)s|[*.•…|_ -]*"
_CODE = (
    r"(?i:none|null|nil|undefined|true|false|str|string|bytes|int|bool|any|secretstr|optional"
    r"|required|await|new|not|lambda)|[A-Za-z_]+(?:\.[A-Za-z_]+)+"
)


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.ASCII)


def is_secret_name(name: str) -> bool:
    """Whether a field of this name, such as `api_key` or `dbPassword`, holds a secret."""
    ending = name[-40:].lower()
    if not _compiled(_SECRET_NAME).search(ending):
        return False
    return name not in ("PWD", "OLDPWD") and not _compiled(_HARMLESS_NAME).search(ending)


def is_password_name(name: str) -> bool:
    """Whether even a number is a secret under this name, as it is not under `token`."""
    return bool(_compiled(rf"(?i)(?:{_PASSWORD}|{_KEY})$").search(name[-40:]))


def _is_literal(match: re.Match[str]) -> bool:
    return not _compiled(_PLACEHOLDER).fullmatch(match["secret"])


def _is_random(match: re.Match[str]) -> bool:
    secret = match["secret"]
    return len(secret) >= 16 or (any(map(str.isdigit, secret)) and any(map(str.isalpha, secret)))


def _is_login(match: re.Match[str]) -> bool:
    try:
        login = base64.b64decode(match["secret"] + "==").decode()
    except ValueError:
        return False
    return ":" in login and login.isprintable()


def _is_quoted_secret(match: re.Match[str]) -> bool:
    return is_secret_name(match["name"]) and _is_literal(match)


def _is_bare_secret(match: re.Match[str]) -> bool:
    """Tells `password: hunter2` from `password: str`, `token = word` and `a secret: be kind`."""
    name, gap, secret = match.group("name", "gap", "secret")
    if not is_secret_name(name) or not _is_literal(match) or _compiled(_CODE).fullmatch(secret):
        return False
    if _compiled(r"[\d.+-]+").fullmatch(secret):
        return is_password_name(name) or len(secret) >= 12
    if not secret.replace("_", "").isalpha():
        return True
    if secret.strip("_").lower() == name.strip("_").lower():
        return False
    if gap == "=" or (len(secret) >= 20 and secret.isascii() and "_" not in secret):
        return True
    if "=" in gap:
        return is_password_name(name) and "_" not in secret
    next_word = _compiled(r" [A-Za-z]++(?![:=_])").match(match.string, match.end())
    starts_a_sentence = next_word and len(secret) < 8
    return not starts_a_sentence and not _compiled(f"(?i){_WORD}").fullmatch(name)


class _Rule(NamedTuple):
    """The group `secret` of `pattern` is masked if `confirm` agrees.

    The pattern is tried only on a text that has one of `clues`: lowercase patterns, set apart by
    spaces. Each starts with a literal, which makes searching for it many times faster.
    """

    clues: str
    pattern: str
    confirm: Callable[[re.Match[str]], bool] = bool


_FIELD_CLUES = " ".join(
    rf"""{ending}[\\"'\]\s]{{0,48}}+[:=]"""
    for ending in (r"pass\w{0,6}", r"key(?<=[\w-]key)", *_WORD.split("|"))
)
_RULES = (
    _Rule(
        "-----begin",
        r"(?P<secret>-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
        r"(?:(?>(?:[^-]++|-(?!----))*)-----END [A-Z0-9 ]{1,50}+-----"
        r"|(?:(?>(?:\s|\\++[nr])*)[A-Za-z0-9+/=]{16,}+)+))",
    ),
    _Rule("eyj", r"(?:(?<![\w-])|(?<=\\[nrt]))(?P<secret>eyJ[\w-]{6,}+\.[\w-]{2,}+\.[\w-]*+)"),
    _Rule(
        r"sk-[\w-]{16} _[a-z0-9]{20} k_(?:live|test)_ whsec_ x(?:ai|ox.|app)- pplx- pat[_-] "
        r"pypi-age aiza ya29\. ia(?<=a[ks]ia)\w{16}",
        rf"{_START}(?P<secret>{'|'.join(_KEY_SHAPES)})",
    ),
    _Rule("://", r"""://[^\s:/"]*+:(?!\d++[?#,;)'])(?P<secret>[^\s/"]+)@""", _is_literal),
    _Rule(
        "sig(?:nature)?=", r"(?i)[?&](?:sig|(?:x-\w{1,9}-)?signature)=(?P<secret>[\w%+/=-]{16,}+)"
    ),
    _Rule(
        "authorization",
        rf"""(?i)authorization{_ASSIGNED}\\{{0,7}}["']?(?:bearer|basic|token|apikey|bot) ++"""
        r"(?P<secret>[\w.~+/=:-]++)",
    ),
    _Rule(
        "bearer",
        rf"(?i){_START}bearer ++(?!bearer )(?P<secret>[\w~+/-][\w.~+/-]{{5,}}+=*+)",
        _is_random,
    ),
    _Rule(
        r"basic\s++[\w+/]{6}", rf"(?i){_START}basic ++(?P<secret>[a-z0-9+/]{{6,}}+=*+)", _is_login
    ),
    _Rule("cookie:", r"""(?i)cookie: ?(?P<secret>[\w.-]++=[^\r\n"'\\]++)"""),
    _Rule(_FIELD_CLUES, f"(?i){_FIELD}{_QUOTED}", _is_quoted_secret),
    _Rule(_FIELD_CLUES, rf"(?i){_FIELD}(?!(?:bearer|basic) |[bfr][\"']){_BARE}", _is_bare_secret),
    _Rule("--[a-z]", rf"(?i)--(?<![\w-]--)[\w-]{{0,30}}{_NAME} (?!-){_BARE}", _is_random),
)
_CLUES = {clue for rule in _RULES for clue in rule.clues.split()}
_ANY_CLUE = "|".join(sorted(_CLUES))
# Below this length, one search for all the clues is faster than a search for each.
_SHORT = 500


def redact_secrets(text: str) -> str:
    """`text` with each secret in it replaced by `[REDACTED]`.

    It finds bearer and basic credentials, passwords in URLs, the common shapes of API keys, JWTs,
    private keys, and the values of fields such as `api_key` and `password`, also inside JSON.
    """
    lowered = text.lower()
    if len(text) < _SHORT and not _compiled(_ANY_CLUE).search(lowered):
        return text
    found = {clue for clue in _CLUES if _compiled(clue).search(lowered)}
    for rule in _RULES:
        if not found.isdisjoint(rule.clues.split()):
            text = _apply(rule, text)
    return text


def _apply(rule: _Rule, text: str) -> str:
    def masked(match: re.Match[str]) -> str:
        if not rule.confirm(match):
            return match[0]
        start, end = match.span("secret")
        return text[match.start() : start] + MASK + text[end : match.end()]

    return _compiled(rule.pattern).sub(masked, text)
