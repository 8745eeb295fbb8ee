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

_PASSWORD = r"pass(?:words?|wd|phrase)|[_-]pass"
_KEY = r"(?:api|access|account|auth|encryption|master|private|secret|signing)[_-]?keys?"
# These are also everyday words, so what follows one must look the part.
_WORD = r"secrets?|token|credentials?|authorization|cookie|pwd"
_NAME = rf"(?:{_PASSWORD}|{_KEY}|(?P<everyday>{_WORD}))"
_SECRET_NAME = f"{_NAME}$"
_HARMLESS_NAME = (
    r"(?:page|next|continuation|[be]os|pad|unk|stop|(?<![a-z])per|max)[_-]?token$"
    r"|(?:first|second|forward|backward)[_-]pass$"
)

# The last letter of an escape, such as \n or a colour code, may come right before a secret.
_ESCAPED = (
    r"(?<=\\[nrt])|(?<=\\u\w{4})|(?<=\\x\w\w)|(?<=%20)|(?<=%3D)"
    r"|(?<=\[[mK])|(?<=[\[;]\dm)|(?<=[\[;]\d\dm)"
)
# It is slow to try at every character, so a pattern first looks a few characters ahead.
_START = rf"(?:(?<![A-Za-z0-9])|{_ESCAPED})"
_TYPED = r""": ?(?:str|string|Optional\[str\]|str \| None) ?=(?= ?\\{0,7}["'])"""
# What leads from a name to its value, as in `": `, ` = `, or Markdown's `:** `.
_ASSIGNED = (
    r"""(?P<closed>\\{0,7}["']\]?)?"""
    rf"(?P<gap>[*`]{{0,3}}+[ \t]{{0,40}}+(?:=>|:=|{_TYPED}|[:\uff1a](?:\*\*(?= ))?+|=(?!=))"
    r"[ \t]{0,40}+`?)"
)
_FIELD = (
    rf"""(?<![\w-])(?=[\w-]++[\\"'\]*` \t]{{0,48}}+[:=\uff1a])"""
    rf"(?P<name>[\w-]*{_NAME}){_ASSIGNED}"
    # The value may be on the next line, if quotes or brackets show that this is no prose.
    r"""(?:(?:\s|\\{1,4}[nrt]){1,200}+(?(closed)|(?<=[ \t])(?=\\{0,7}["'\[{])))?+"""
)
# A string ends at the quote that opened it, with as many backslashes as that one had.
_QUOTE = r"""[bfr]?(?P<quote>(?P<escape>\\{0,7}+)["'])"""
_IN_QUOTES = r"(?:(?!(?P=quote))(?:(?P=escape)\\(?P=escape).|.))"
_QUOTED = (
    # In `input("Password: ")`, the quote ends a string and opens none.
    rf"{_QUOTE}(?(closed)|(?! ?[+%] |[,;:)]++(?:\s|$)|\)?\.\w++\())(?P<secret>{_IN_QUOTES}+)"
)
# Code, as in `getenv("KEY")`, `Optional[str]` or `token = words[0]`. `abc(123)` may be a secret.
_CALL = (
    r"""[a-z_][\w.]*+[(\[](?:[\\"'\s)]|\w++=|(?:secret)?str\b)"""
    r"|(?(everyday)(?<== )[a-z_][\w.]*+[(\[]|(?!))"
)
# A value without quotes, which is no call or container. It ends where a space or a field begins.
_BARE = (
    rf"(?!{_CALL})(?![\[{{(=:])"
    r"""(?P<secret>(?:[^\s,;&"'`<>\\]|[,;&](?![\w.-]{1,40}[=:]|[\s"']|$))+(?<![)\]}.:]))"""
)
# One piece of a list or an object: a bracket, an escape, or a string or word that may be a key.
_PIECE = (
    r"(?P<opens>[\[{(])|(?P<closes>[\]})])|\\{1,7}+[nrt]"
    rf"|(?:{_QUOTE}(?P<string>{_IN_QUOTES}*+)(?P=quote)?"
    r"""|(?P<word>[^\s,:=\[\]{}()"'\\][^\s,:=\[\]{}()"\\]*+))(?P<is_key>[ \t]{0,40}+[:=])?"""
)
# What these hold describes a secret, as a tool's JSON Schema does, and is none.
_SCHEMA_KEYWORD = (
    r"type|title|description|format|pattern|enum|required|\$ref|multipleOf"
    r"|(?:min|max|exclusiveM..)(?:imum|Length|Items|Properties)"
)
# Each is at least 12 characters long.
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
    r"|required|await|new|not|lambda)"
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


def _is_bearer_token(match: re.Match[str]) -> bool:
    return _is_random(match) or not match["secret"].rstrip(".").isalpha()


def _is_login(match: re.Match[str]) -> bool:
    try:
        login = base64.b64decode(match["secret"] + "==").decode()
    except ValueError:
        return False
    return ":" in login and login.isprintable()


def _is_named_secret(match: re.Match[str]) -> bool:
    return is_secret_name(match["name"]) and _is_literal(match)


def _is_bare_secret(match: re.Match[str]) -> bool:
    """Tells `password: hunter2` from `password: str`, `token = word` and `a secret: be kind`."""
    name, gap, secret = match.group("name", "gap", "secret")
    if not is_secret_name(name) or not _is_literal(match) or _compiled(_CODE).fullmatch(secret):
        return False
    if _compiled(r"[\d.+-]+").fullmatch(secret):
        return is_password_name(name) or len(secret) >= 12
    owner, _, attribute = secret.rpartition(".")
    if attribute.strip("_").lower() == name.strip("_").lower() and not any(map(str.isdigit, owner)):
        return False  # As in `token=self.token`.
    if gap == "=" or (len(secret) >= 20 and secret.isascii()):
        return True
    if not secret.isalpha():
        return secret not in ("e.g", "i.e")
    is_everyday = match["everyday"] == name
    if "=" in gap:
        return not is_everyday
    if is_everyday:
        ends_the_line = _compiled(r"""[\r\n\\"']|$""").match(match.string, match.end())
        return len(secret) >= 10 and bool(ends_the_line)
    next_word = _compiled(r" [A-Za-z]++(?![:=_])").match(match.string, match.end())
    return len(secret) >= 8 or not next_word


class _Rule(NamedTuple):
    """The group `secret` of `pattern` is masked if `confirm` agrees.

    The pattern is tried only on a text that has one of `clues`: lowercase patterns, set apart by
    spaces. Each starts with a literal, which makes searching for it many times faster.
    """

    clues: str
    pattern: str
    confirm: Callable[[re.Match[str]], bool] = bool


_FIELD_CLUES = " ".join(
    rf"""{ending}[\\"'\]*\s]{{0,48}}+[:=>`\uff1a]"""
    for ending in (r"pass\w{0,6}", r"key(?<=[\w-]key)s?", *_WORD.split("|"))
)
_RULES = (
    _Rule(
        "-----begin",
        r"(?P<secret>-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
        r"(?:(?>(?:[^-]++|-(?!----))*)-----END [A-Z0-9 ]{1,50}+-----"
        r"|(?:(?>(?:\s|\\++[nr])*)[A-Za-z0-9+/=]{16,}+)+))",
    ),
    _Rule(
        "eyj",
        rf"(?=eyJ)(?:(?<![\w-])|{_ESCAPED})(?P<secret>eyJ[\w-]{{6,}}+\.[\w-]{{2,}}+\.[\w-]*+)",
    ),
    _Rule(
        r"sk-[\w-]{16} _[a-z0-9]{20} k_(?:live|test)_ whsec_ x(?:ai|ox.|app)- pplx- pat[_-] "
        r"pypi-age aiza ya29\. ia(?<=a[ks]ia)\w{16}",
        rf"(?=[\w.-]{{12}}){_START}(?P<secret>{'|'.join(_KEY_SHAPES)})",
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
        rf"(?i)(?=bearer ){_START}bearer ++(?!bearer )(?P<secret>[\w~+/-][\w.~+/-]{{5,}}+=*+)",
        _is_bearer_token,
    ),
    _Rule(
        r"basic\s++[\w+/]{6}",
        rf"(?i)(?=basic ){_START}basic ++(?P<secret>[a-z0-9+/]{{6,}}+=*+)",
        _is_login,
    ),
    _Rule("cookie:", r"""(?i)cookie: ?(?P<secret>[\w.-]++=[^\r\n"'\\]++)"""),
    _Rule(
        _FIELD_CLUES,
        rf"(?i)<(?P<name>[\w:-]{{0,40}}{_NAME})>(?P<secret>[^<]++)</(?P=name)>",
        _is_named_secret,
    ),
    # An argument in a model's markup, which may be cut off.
    _Rule(
        _FIELD_CLUES,
        rf"""(?i)<parameter(?: name)?=[\\"']{{0,8}}+(?P<name>[\w-]{{0,40}}{_NAME})[\\"']{{0,8}}+>"""
        r"(?P<secret>(?:[^<]|<(?!/|parameter))++)",
        _is_named_secret,
    ),
    _Rule(_FIELD_CLUES, f"(?i){_FIELD}{_QUOTED}", _is_named_secret),
    _Rule(
        _FIELD_CLUES, rf"(?i){_FIELD}(?!(?:bearer|basic) |[bfr]\\*+[\"']){_BARE}", _is_bare_secret
    ),
    # A schema's complaint, as in "'abc' is too short - at `$.password`".
    _Rule(
        _FIELD_CLUES,
        r"""(?i): (?P<secret>'(?:[^'\\]|\\.){1,999}+'|"(?:[^"\\]|\\.){1,999}+"|[\d.-]++)"""
        rf" (?:is|does) [^`\n]{{0,400}}+(?<= - at )`\$(?P<name>[\w.\[\]-]{{0,200}}{_NAME})`",
        _is_named_secret,
    ),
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
    return text if found.isdisjoint(_FIELD_CLUES.split()) else _mask_containers(text)


def _apply(rule: _Rule, text: str) -> str:
    def masked(match: re.Match[str]) -> str:
        if not rule.confirm(match):
            return match[0]
        start, end = match.span("secret")
        return text[match.start() : start] + MASK + text[end : match.end()]

    return _compiled(rule.pattern).sub(masked, text)


def _mask_containers(text: str) -> str:
    """Mask the values in each list or object that has a secret's name. Its keys stay."""
    parts: list[str] = []
    copied = position = 0
    while field := _compiled(rf"(?i){_FIELD}(?=[\[{{(])").search(text, position):
        position = field.end()
        if not is_secret_name(field["name"]):
            continue
        keys = [""]  # The latest key at each depth.
        for piece in _compiled(_PIECE).finditer(text, position):
            position, group = piece.end(), "string" if piece["quote"] else "word"
            if piece["opens"]:
                keys.append(keys[-1])
            elif piece["closes"]:
                keys.pop()
            elif piece["is_key"]:
                keys[-1] = piece[group][:40]
            elif _is_secret_item(piece, field["name"], keys[-1]):
                parts += text[copied : piece.start(group)], MASK
                copied = piece.end(group)
            if len(keys) == 1:
                break
    return "".join((*parts, text[copied:]))


def _is_secret_item(piece: re.Match[str], name: str, key: str) -> bool:
    if _compiled(_SCHEMA_KEYWORD).fullmatch(key):
        return False
    if word := piece["word"]:
        is_number = _compiled(r"[\d.+-]+").fullmatch(word)
        return any(map(str.isdigit, word)) and (not is_number or is_password_name(name))
    return not _compiled(_PLACEHOLDER).fullmatch(piece["string"] or "")
