"""MiniMax M3's arguments: a tag for each key, and an `item` tag for each member of a list."""

from typing import Any

from thena import wording
from thena.parsing.cursor import Place
from thena.parsing.literals import MAX_DEPTH
from thena.parsing.markers import markers_of
from thena.parsing.tags import MINIMAX
from thena.parsing.xml_arguments import TREE, parts_of, typed, types_of
from thena.schema.mend import item_of
from thena.schema.refs import Schema

# An element's text, or its children with their tags.
Tree = str | list[tuple[str, "Tree"]]


def read_tree(place: Place) -> dict[str, Any]:
    """Read the arguments of a call to `place.tool`, up to the call's end."""
    children = _read_children(place, MAX_DEPTH)
    place.starved = False
    if not place.sees(TREE.end, f"{MINIMAX}</tool_call>"):
        place.fail()
    root = place.tools.get(place.tool, {})
    return _as_object(children, root, root)


def _read_children(place: Place, levels: int) -> list[tuple[str, Tree]]:
    if not levels:
        place.fail(wording.TOO_LARGE)
    children: list[tuple[str, Tree]] = []
    while not place.sees(TREE.close) and place.take(TREE.key):
        place.spend()
        tag = place.run(TREE.head)
        place.expect(">")
        content: Tree = _read_children(place, levels - 1) or _read_text(place)
        place.expect(TREE.close)
        closed = place.run(TREE.head)
        place.expect(">")
        if closed != tag:
            place.fail(wording.MALFORMED)
        children.append((tag, content))
    return children


def _read_text(place: Place) -> str:
    start = place.at
    place.seek(markers_of((MINIMAX,)))
    return place.text[start : place.at]


def _value(tree: Tree, schema: Schema, root: Schema) -> Any:
    types = types_of(schema, root)
    if isinstance(tree, str):
        if tree.strip() or "string" in types or not types & {"array", "object"}:
            return typed(tree, types)
        tree = []
    may_be_list = "array" in types or "object" not in types
    if may_be_list and all(tag == "item" for tag, _ in tree):
        return [_value(item, _item(schema, n, root), root) for n, (_, item) in enumerate(tree)]
    return _as_object(tree, schema, root)


def _as_object(children: list[tuple[str, Tree]], schema: Schema, root: Schema) -> dict[str, Any]:
    if len(dict(children)) < len(children):
        raise ValueError("A key is repeated.")
    return {key: _value(tree, _member(schema, key, root), root) for key, tree in children}


def _member(schema: Schema, key: str, root: Schema) -> Schema:
    parts = parts_of(schema, root)
    return {
        "anyOf": [p.get("properties", {}).get(key, p.get("additionalProperties")) for p in parts]
    }


def _item(schema: Schema, index: int, root: Schema) -> Schema:
    return {"anyOf": [item_of(part, index) for part in parts_of(schema, root)]}
