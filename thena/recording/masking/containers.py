"""Finding the values under a secret's name in a list, an object or a YAML block. Keys are none."""

import re
from collections.abc import Iterable, Iterator

from thena.recording.masking.names import (
    CODE,
    FIELD,
    IN_QUOTES,
    NAME,
    PLACEHOLDER,
    QUOTE,
    compiled,
    is_password_name,
    is_secret_name,
)

# One piece of a list or an object: a bracket, an escape, or a string or word that may be a key.
_PIECE = (
    r"(?P<opens>[\[{(])|(?P<closes>[\]})])|\\{1,7}+[nrt]"
    rf"|(?:{QUOTE}(?P<string>{IN_QUOTES}*+)(?P=quote)?"
    r"""|(?P<word>[^\s,:=\[\]{}()"'\\][^\s,:=\[\]{}()"\\]*+))(?P<is_key>[ \t]{0,40}+[:=])?"""
)
# What these hold describes a secret, as a tool's JSON Schema does, and is none.
_SCHEMA_KEYWORD = (
    r"type|title|description|format|pattern|enum|required|\$ref|multipleOf"
    r"|(?:min|max|exclusiveM..)(?:imum|Length|Items|Properties)"
)

# What may follow a YAML key whose value is below it: a tag, an anchor, an indicator, a comment.
_NO_VALUE = r"(?:[!&][\w!-]++ *+){0,2}+(?P<block>[|>][\d+-]{0,2}+)?[ \t]*+(?:#[^\r\n\\]{0,999}+)?"
_YAML_KEY = (
    r"""(?i)(?<![a-mo-z])(?:^|(?<=[\n"'\ufeff])|(?<=\\n)|(?<=: )|(?P<amid>(?<=\w )))"""
    rf"""(?P<indent>[ -]{{0,200}}+)(?P<quote>\\{{0,7}}["'])?(?=[\w.-]{{3,99}}+ ?[:\\"'\r\n])"""
    rf"(?P<name>[\w.-]*{NAME})(?(quote)(?P=quote))"
    r"(?:(?:\r?\n|(?:\\++[rn]){1,2})(?P<value_indent> ++)value)?"
    rf" ?: *+{_NO_VALUE}(?=\r?\n|(?P<escape>\\{{1,4}}+)[nr])"
)
_YAML_LINE = r"\r?\n(?P<indent>[ \t]*+)(?P<content>[^\r\n]*+)"
# The same inside a string, where {0} is what a backslash has become. The string's end ends it.
_ESCAPED_YAML_LINE = (
    r"(?:{0}r)?{0}n(?P<indent> *+)(?P<content>(?:{0}{0}|{0}(?![nr])\\{{0,3}}?[^\\]"
    r"""|(?!["']\s{{0,40}}+(?:[,)\]}}]|$))[^\\\r\n])*+)"""
)
_YAML_ITEM = (
    rf"(?P<dash>(?:-(?: ++|$))*+)(?:(?:{QUOTE})?(?P<key>[\w$./-]++)(?(quote)(?P=quote)):(?: ++|$))?"
    rf"(?:{_NO_VALUE}$|(?P<value>))"
)
_YAML_QUOTED = rf"(?s){QUOTE}(?P<secret>.*)(?P=quote)[,;]?(?: ++#[^#]*+)?$"
# Under a secret's name, these say whose it is or where it is kept.
_LABEL = r"(?i:\w*name|user|host|file|path|env)"
_SENTENCE = r"[A-Z][a-z]*+(?:(?: [^ ]++){3}| .*\.$)"


def bracketed_secrets(text: str) -> Iterator[tuple[int, int]]:
    """Where each value starts and ends in a list or an object that has a secret's name."""
    position = 0
    while field := compiled(rf"(?i){FIELD}(?=[\[{{(])").search(text, position):
        position = field.end()
        if not is_secret_name(field["name"]):
            continue
        keys = [""]  # The latest key at each depth.
        for piece in compiled(_PIECE).finditer(text, position):
            position, group = piece.end(), "string" if piece["quote"] else "word"
            if piece["opens"]:
                keys.append(keys[-1])
            elif piece["closes"]:
                keys.pop()
            elif piece["is_key"]:
                keys[-1] = piece[group][:40]
            elif _is_secret_piece(piece, field["name"], keys[-1]):
                yield piece.span(group)
            if len(keys) == 1:
                break


def yaml_secrets(text: str) -> Iterator[tuple[int, int]]:
    """Where each value starts and ends on the lines below a secret's name."""
    position = 0
    while field := compiled(_YAML_KEY).search(text, position):
        position, name = field.end(), field["name"]
        if not is_secret_name(name) or (field["amid"] is not None and not field["block"]):
            continue  # `amid` is as in `if not password:`.
        lines = list(_lines_under(field))
        position = lines[-1][2] if lines else position
        for key, is_block, start, end in _scalars(field, lines):
            if quoted := not is_block and compiled(_YAML_QUOTED).match(text, start, end):
                start, end = quoted.span("secret")
            is_string = is_block or bool(quoted)
            is_label = not is_block and compiled(_LABEL).fullmatch(key)
            is_prose = not is_string and compiled(_SENTENCE).match(text, start, end)
            if not (is_label or is_prose) and _is_secret_item(
                text[start:end], name, key, is_string
            ):
                yield start, end


def _lines_under(field: re.Match[str]) -> Iterator[tuple[int, int, int]]:
    """The indentation, start and end of each line that belongs to a YAML key and is not blank."""
    escape, position = field["escape"], field.end()
    pattern = compiled(_ESCAPED_YAML_LINE.format(escape * 2) if escape else _YAML_LINE)
    depth = len(field["value_indent"] or field["indent"])
    while line := pattern.match(field.string, position):
        position, indent, content = line.end(), len(line["indent"]), line["content"].rstrip()
        if not content or (content[0] == "#" and indent <= depth):
            continue
        # A list may stand as far left as its key.
        if indent + (content.startswith("- ") and not field["block"]) <= depth:
            return
        yield indent - depth, line.start("content"), line.start("content") + len(content)


def _scalars(
    field: re.Match[str], lines: list[tuple[int, int, int]]
) -> Iterable[tuple[str, bool, int, int]]:
    """Each value in those lines: its latest key, whether it is a block, its start and its end."""
    scalars: dict[int, tuple[str, bool, int, int]] = {}
    key, is_block, first = "", bool(field["block"]), 0
    margin = 0  # A line that is indented further goes on with the value or the block before it.
    for indent, start, end in lines:
        if (first or is_block) and indent > margin:
            first = first or start
        elif field.string[start] in "[{" and not (key or scalars):
            break  # It is for `bracketed_secrets`.
        elif item := compiled(_YAML_ITEM).match(field.string, start, end):
            key, is_block = (item["key"] or key)[-40:], bool(item["block"])
            first = max(item.start("value"), 0)
            margin = indent + len(item["dash"]) if item["key"] else indent if item["dash"] else 0
        if first:
            scalars[first] = key, is_block, first, end
    return scalars.values()


def _is_secret_piece(piece: re.Match[str], name: str, key: str) -> bool:
    if word := piece["word"]:
        return any(map(str.isdigit, word)) and _is_secret_item(word, name, key, False)
    return _is_secret_item(piece["string"] or "", name, key, True)


def _is_secret_item(value: str, name: str, key: str, is_string: bool) -> bool:
    if compiled(_SCHEMA_KEYWORD).fullmatch(key) or compiled(PLACEHOLDER).fullmatch(value):
        return False
    if not is_string and compiled(r"[\d.+-]+").fullmatch(value):
        return is_password_name(name) or is_password_name(key) or len(value) >= 12
    return is_string or not compiled(CODE).fullmatch(value)
