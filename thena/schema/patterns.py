"""A JSON Schema's patterns, which are JavaScript's, as regular expressions that Python takes."""

import re
import sys
import unicodedata
from collections import defaultdict
from functools import cache
from itertools import groupby

from thena.schema.refs import Schema, map_subschemas

_PIECE = re.compile(r"(?s)\\(?P<sign>[pP])\{(?P<category>[A-Z][a-z]?)\}|\\.|\(\?<(?![=!])|.")


class _Translated(str):
    """Errors quote it as it was written, and not with the hundreds of ranges of a category."""

    written: str

    def __repr__(self) -> str:
        return repr(self.written)


def with_python_patterns(schema: Schema) -> Schema:
    r"""`schema` with its Unicode categories, such as `\p{Lu}`, and its named groups translated."""
    schema = map_subschemas(schema, with_python_patterns)
    if isinstance(pattern := schema.get("pattern"), str):
        schema["pattern"] = _translated(pattern)
    if isinstance(parts := schema.get("patternProperties"), dict):
        schema["patternProperties"] = {_translated(key): part for key, part in parts.items()}
    return schema


def without_foreign_patterns(schema: Schema) -> Schema:
    """`schema` without the patterns that Python can't check, for a server that checks its own."""
    schema = map_subschemas(schema, without_foreign_patterns)
    if isinstance(pattern := schema.get("pattern"), str) and _is_foreign(pattern):
        del schema["pattern"]
    if isinstance(parts := schema.get("patternProperties"), dict) and any(map(_is_foreign, parts)):
        del schema["patternProperties"]
        schema["additionalProperties"] = True
    return schema


def _is_foreign(pattern: str) -> bool:
    try:
        re.compile(_translated(pattern))
    except re.error:
        return True
    return False


def _translated(pattern: str) -> str:
    pieces, in_class = [], False
    for match in _PIECE.finditer(pattern):
        piece = match[0]
        if match["sign"] and (ranges := _ranges(match["category"], match["sign"] == "p")):
            piece = ranges if in_class else f"[{ranges}]"
        elif piece == "(?<" and not in_class:
            piece = "(?P<"
        in_class = piece == "[" or (in_class and piece != "]")
        pieces.append(piece)
    translated = _Translated("".join(pieces))
    translated.written = pattern
    return translated


def _ranges(category: str, inside: bool) -> str:
    """The characters inside or outside a category, as a class's ranges. Empty if it is unknown."""
    categories = _categories()
    if not any(name.startswith(category) for name in categories):
        return ""
    return "".join(categories[name] for name in categories if name.startswith(category) == inside)


@cache
def _categories() -> dict[str, str]:
    ranges, start = defaultdict[str, str](str), 0
    for name, run in groupby(map(unicodedata.category, map(chr, range(sys.maxunicode + 1)))):
        end = start + len(list(run))
        ranges[name] += rf"\U{start:08x}-\U{end - 1:08x}"
        start = end
    return ranges
