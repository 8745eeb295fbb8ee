"""What a collection records about itself, and the checks made before each use of it."""

import re
from collections.abc import Sequence

from thena.errors import DefinitionError, VectorStoreError

VERSION = 1
MARK = f"thena-memory-{VERSION}"


def check_name(collection: str) -> None:
    """Refuse a name that is not safe as a table, a folder and part of a URL."""
    if not isinstance(collection, str) or not re.fullmatch(r"[A-Za-z0-9_-]{1,63}", collection):
        raise DefinitionError(
            f"A collection's name is 1 to 63 letters, digits, _ and -, not {collection!r:.80}."
        )


def check_collection(collection: str, mark: str | None, size: int, vector: Sequence[float]) -> None:
    """Refuse one that another program or a newer thena made, or a `vector` of another size."""
    found = re.fullmatch(r"thena-memory-([0-9]+)", mark or "")
    if not found:
        raise VectorStoreError(
            f"The collection {collection!r} exists, but thena did not make it. "
            "Pass another name as collection=."
        )
    if int(found[1]) > VERSION:
        raise VectorStoreError(
            f"The collection {collection!r} has format version {found[1]}, and this thena reads "
            f"up to version {VERSION}. Upgrade thena."
        )
    if len(vector) not in (0, size):
        raise VectorStoreError(
            f"The collection {collection!r} holds vectors of size {size}, but the embedder gave "
            f"one of size {len(vector)}. Use the embedder that filled it, or another collection=."
        )
