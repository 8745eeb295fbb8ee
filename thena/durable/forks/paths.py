"""How the paths of a saved run lie to each other."""

import re

from thena.prefixes import shared_prefix


def is_within(path: str, outer: str) -> bool:
    return path == outer or path.startswith(f"{outer}/")


def is_tool(path: str) -> bool:
    return bool(re.search(r"/tool\d+$", path))


def beside(path: str, at: str) -> str | None:
    """The position at which `path` leaves the way to `at`, unless one lies within the other.

    What `on_error` gave an item has the position of that item.
    """
    parts, way = path.split("/"), at.split("/")
    if (depth := shared_prefix(way, parts)) in (len(parts), len(way)):
        return None
    return "/".join([*parts[:depth], re.sub(r"^item(?=\d+$)|:.*", "", parts[depth])])
