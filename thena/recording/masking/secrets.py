"""Finding secrets in text, by their shape or by the name that they stand under.

Each pattern is anchored, and no repeat can backtrack into another, so time is linear in the text.
"""

import base64
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias

from thena.recording.masking.containers import bracketed_secrets, yaml_secrets
from thena.recording.masking.names import (
    ASSIGNED,
    CODE,
    FIELD,
    IN_QUOTES,
    MASK,
    NAME,
    PLACEHOLDER,
    QUOTE,
    THEN_VALUE,
    WORD,
    compiled,
    is_password_name,
    is_secret_name,
)

Redact: TypeAlias = Callable[[str], str]

# The last letter of an escape, such as \n or a colour code, may come right before a secret.
_ESCAPED = (
    r"(?<=\\[nrt])|(?<=\\u\w{4})|(?<=\\x\w\w)|(?<=%20)|(?<=%3D)"
    r"|(?<=\[[mK])|(?<=[\[;]\dm)|(?<=[\[;]\d\dm)"
)
# It is slow to try at every character, so a pattern first looks a few characters ahead.
_START = rf"(?:(?<![A-Za-z0-9])|{_ESCAPED})"
# Code, as in `getenv("KEY")`, `Optional[str]` or `token = words[0]`. `abc(123)` may be a secret.
_CALL = (
    r"""[a-z_][\w.]*+[(\[](?:[\\"'\s)]|\w++=|(?:secret)?str\b)"""
    r"|(?(everyday)(?<== )[a-z_][\w.]*+[(\[]|(?!))"
)
# A value without quotes, which is no call or container. It ends where a space or a field begins.
_BARE = (
    rf"(?!{_CALL})(?![\[{{(=:<>`\\\"'])"
    r"""(?P<secret>(?:[^\s,;&"'`<>\\]|[,;&](?![\w.-]{1,40}[=:]|[\s"']|$)"""
    r"""|(?<![(\[])\\*+["'`<>](?=\w)|\\++(?=[^\Wnrtux]))+(?<![)\]}.:]))"""
)
# In `http://host:8080/a@b` there is no password.
_PORT = r"""(?:\d{1,5}+|(?i:port)|\$?[{<]\w*+[}>]|\$[A-Z_]++|%[ds])(?:[/?#,;)'\\]|$)"""
# A password runs to the last `@`, unless what follows an earlier one is plainly a host and a path.
_HOST = r"(?:(?:localhost|[\w-]++(?:\.[\w-]++)++)(?::\d++)?|[\w-]++:\d\d++)/|[\w-]++/[\w-]*+\?\w++="
_URL_PASSWORD = (
    rf"""://(?<!file://)[^\s:/?"\[]*+:(?!//|{_PORT})(?P<secret>(?:(?!://)[^\s"@])*+"""
    rf"""(?:@(?!{_HOST})(?:(?!://|\\[nrt]\w*+[=:])[^\s"@])*+(?=@))*+)@"""
)
# What looks like a port starts a password in a database's URL, or before a domain and its path.
_URL_PASSWORD_LIKE_A_PORT = (
    r"(?:(?:postgres|mysql|mariadb|mssql|oracle|mongodb|redis|amqp)[\w+]{0,20}|(?P<web>https?))"
    r"""://(?!localhost)[\w-]*+:(?P<secret>\d++[/?#][^\s"'\\@=,:]*+)@"""
    r"(?(web)(?<!/@)(?=[\w.-]++(?<=[a-z]{2})[:/])(?=[\w-]++\.))"
)
_LINE = rf"(?:^|\n|\\n)[ -]*+(?=[\w.-]++ ?[:=])(?P<name>[\w.-]{{0,80}}{NAME})"
_RARE_WORD = r"(?!(?:an?|and|are|for|i[fns]|must|not?|o[fr]|the|too?|your|required)\b)\w[\w!@/-]*+"
# The forms that give a name and show where its value ends.
_NAMED_VALUES = (
    rf"<(?P<name>[\w:-]{{0,40}}{NAME})>(?P<secret>[^<]++)</(?P=name)>",
    # An argument in a model's markup, which may be cut off.
    rf"""<parameter(?: name)?=[\\"']{{0,8}}+(?P<name>[\w-]{{0,40}}{NAME})[\\"']{{0,8}}+>"""
    r"(?P<secret>(?:[^<]|<(?!/|parameter))++)",
    # TOML's triple quotes and YAML's quotes may span lines.
    rf"""{_LINE} ?= ?(?P<quote>(\\{{0,7}}+["']){{3}})(?P<secret>(?s:.+?))(?P=quote)""",
    rf"{_LINE}: {QUOTE}(?P<secret>(?:{IN_QUOTES}|''|[\r\n]++ )++)(?P=quote)",
    # A password of several words that fills its line, and is no sentence.
    rf"{_LINE}(?(everyday)(?!))(?<!key)(?<!keys)(?::| =) (?!{CODE} )"
    rf"""(?P<secret>{_RARE_WORD}(?: {_RARE_WORD})++)(?=[\r\n"]|\\++[nr]|$)""",
    # In `input("Password: ")`, the quote ends a string and opens none.
    rf"{FIELD}{QUOTE}(?(closed)|(?! ?[+%] |[,;:)]++(?:\s|$)|\)?\.\w++\())(?P<secret>{IN_QUOTES}+)",
    # A schema's complaint, as in "'abc' is too short - at `$.password`".
    r""": (?P<secret>'(?:[^'\\]|\\.){1,999}+'|"(?:[^"\\]|\\.){1,999}+"|[\d.-]++)"""
    rf" (?:is|does) [^`\n]{{0,400}}+(?<= - at )`\$(?P<name>[\w.\[\]-]{{0,200}}{NAME})`",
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


def _is_literal(match: re.Match[str]) -> bool:
    return not compiled(PLACEHOLDER).fullmatch(match["secret"])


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
    if not is_secret_name(name) or not _is_literal(match) or compiled(CODE).fullmatch(secret):
        return False
    if compiled(r"[\d.+-]+").fullmatch(secret):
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
        ends_the_line = compiled(r"""[\r\n\\"']|$""").match(match.string, match.end())
        return len(secret) >= 10 and bool(ends_the_line)
    next_word = compiled(r" [A-Za-z]++(?![:=_])").match(match.string, match.end())
    return len(secret) >= 8 or not next_word


class _Rule(NamedTuple):
    """The group `secret` of `pattern` is masked if `confirm` agrees.

    The pattern is tried only on a text that has one of `clues`: lowercase patterns, set apart by
    spaces. Each starts with a literal, which makes searching for it many times faster.
    """

    clues: str
    pattern: str
    confirm: Callable[[re.Match[str]], bool] = bool


FIELD_CLUES = " ".join(
    rf"""{ending}{THEN_VALUE}[\\"'\]*\s]{{0,48}}+[:=>`\uff1a]"""
    for ending in (r"pass\w{0,6}", r"key(?<=[\w-]key)s?", *WORD.split("|"))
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
    _Rule("://", _URL_PASSWORD, _is_literal),
    _Rule("://", _URL_PASSWORD_LIKE_A_PORT),
    _Rule(
        "curl mysql",
        r"""(?:curl .{0,400}?(?<= )(?:-u|--user) ?[\\"']{0,8}+[\w.@$-]++:"""
        r"""|mysql\w{0,5} .{0,200}?(?<= )-p)[\\"']{0,8}+(?P<secret>[^\s"'\\]++)""",
        _is_literal,
    ),
    _Rule(
        "sig(?:nature)?=", r"(?i)[?&](?:sig|(?:x-\w{1,9}-)?signature)=(?P<secret>[\w%+/=-]{16,}+)"
    ),
    _Rule(
        "authorization",
        rf"""(?i)authorization{ASSIGNED}\\{{0,7}}["']?(?:bearer|basic|token|apikey|bot) ++"""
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
    *(_Rule(FIELD_CLUES, f"(?i){form}", _is_named_secret) for form in _NAMED_VALUES),
    _Rule(
        r"pass\w{2,6}\sis",
        r"""(?i)pass(?:word|phrase) is:? [\\"'`]{0,8}+(?P<secret>[^\s"'`\\]+)(?<![.,;)])""",
        _is_random,
    ),
    _Rule(FIELD_CLUES, rf"(?i){FIELD}(?!(?:bearer|basic) |[bfr]\\*+[\"']){_BARE}", _is_bare_secret),
    _Rule("--[a-z]", rf"(?i)--(?<![\w-]--)[\w-]{{0,30}}{NAME} (?!-){_BARE}", _is_random),
)
_CLUES = {clue for rule in _RULES for clue in rule.clues.split()}
_ANY_CLUE = "|".join(sorted(_CLUES))
# Below this length, one search for all the clues is faster than a search for each.
_SHORT = 500


def redact_secrets(text: str) -> str:
    """`text` with each secret in it replaced by `[REDACTED]`.

    It finds bearer and basic credentials, passwords in URLs, the common shapes of API keys, JWTs,
    private keys, and the values of fields such as `api_key` and `password`, also inside JSON.

    It also finds cookies, signatures in URLs, command-line options, XML elements, and YAML, lists
    and objects under such a name. It leaves `os.environ["KEY"]` and `$API_KEY` alone.

    It misses a secret in prose or without its name, the later words of an unquoted password, and a
    URL's password that starts like a port and a path. It does not look for personal data.

    Whichever function a run's `redact=` is, a value under a key such as `password` in arguments,
    outputs and annotations is masked too. That function runs on the event loop, so keep it quick.
    """
    lowered = text.lower()
    if len(text) < _SHORT and not compiled(_ANY_CLUE).search(lowered):
        return text
    found = {clue for clue in _CLUES if compiled(clue).search(lowered)}
    has_fields = not found.isdisjoint(FIELD_CLUES.split())
    if has_fields:  # First, since a rule may mask the tag that leads to a block.
        text = _masked(text, yaml_secrets(text))
    for rule in _RULES:
        if not found.isdisjoint(rule.clues.split()):
            matches = filter(rule.confirm, compiled(rule.pattern).finditer(text))
            text = _masked(text, (match.span("secret") for match in matches))
    return _masked(text, bracketed_secrets(text)) if has_fields else text


def _masked(text: str, secrets: Iterable[tuple[int, int]]) -> str:
    parts, copied = [], 0
    for start, end in secrets:
        parts += [text[copied:start], MASK]
        copied = end
    return "".join((*parts, text[copied:]))
