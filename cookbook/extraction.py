"""Typed extraction from a folder of invoices, which can be killed and run again.

    python cookbook/extraction.py                  # three samples
    python cookbook/extraction.py FOLDER > invoices.jsonl

It prints a line of JSON for each text file or PDF, at any depth, and names on stderr each file that
failed. Every pass prints all the lines, but the model reads only what is new, changed or
unfinished: the rest comes from extraction.db, which holds a copy of each document. After a kill,
the documents that were in flight wait up to 30 seconds. Delete the store to start afresh, as with
another model or prompt.

A type checks the shape of an answer, and not its truth. The embedded model takes no PDFs, and
takes one sample's dollars for euros, so use a stronger one for real invoices.
"""

import asyncio
import json
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from hashlib import sha256
from pathlib import Path
from typing import Literal

from model_flags import chosen_model, command_line

from thena import Agent, App, DefinitionError, File, ThenaError, load_prompt
from thena.checkpoints import SqliteCheckpoints

SAMPLES = Path(__file__).with_name("invoices")


@dataclass
class Invoice:
    seller: str
    total: float
    currency: Literal["EUR", "GBP", "USD", "other"]


def jobs(args: Namespace, fail: Callable[[str, object], None]) -> Iterator[tuple[str, list]]:
    """A key and a prompt for each document. The key has a digest, so an edited one is a new job."""
    for path in sorted(args.folder.rglob("*")):
        name = path.relative_to(args.folder)
        is_hidden = any(part.startswith(".") for part in name.parts)
        if is_hidden or not path.is_file() or path.name.startswith(args.store.name):
            continue
        try:
            document = File.from_path(path, encoding=args.encoding)
        except DefinitionError as error:
            fail(name.as_posix(), error)
            continue
        if document.text is not None and not document.text.strip():
            fail(name.as_posix(), "it is blank")  # A model would make an invoice up.
            continue
        # Every model takes text, and only some take a file.
        yield f"{name.as_posix()}#{sha256(document.data).hexdigest()}", [document.text or document]


async def extract(args: Namespace) -> tuple[int, int]:
    """Print each document's invoice, or why it has none. Return how many are done and failed."""
    done = failed = 0

    def fail(name: str, reason: object) -> None:
        nonlocal failed
        failed += 1
        print(f"{name}: {reason}", file=sys.stderr)

    clerk = Agent("clerk", chosen_model(args), load_prompt("prompts/extraction.md"), output=Invoice)
    store = SqliteCheckpoints(args.store)
    async with App(clerk, checkpoints=store) as app:
        async for key, outcome in app.as_completed(jobs(args, fail), concurrency=args.concurrency):
            name = key.rpartition("#")[0]
            if isinstance(outcome, Exception):
                fail(name, outcome)
            elif outcome.status != "done":
                fail(name, f"the reply was {outcome.status}")
                await store.delete(outcome.run_id)  # So that the next pass tries it again.
            else:
                print(json.dumps({"document": name, "invoice": asdict(outcome.output)}), flush=True)
                done += 1
    print(f"This pass made {app.usage.chat_calls} model calls.", file=sys.stderr)
    return done, failed


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=SAMPLES, help="one invoice a file")
    parser.add_argument("--store", type=Path, default=Path("extraction.db"), help="the saved work")
    parser.add_argument("--concurrency", type=int, default=8, help="how many to read at once")
    parser.add_argument(
        "--encoding", default="utf-8-sig", help="of the text files (default: UTF-8)"
    )
    args = parser.parse_args()
    if not args.folder.is_dir():
        parser.error(f"{args.folder} is not a folder")

    try:
        done, failed = asyncio.run(extract(args))
    except ThenaError as error:  # Every document would meet it, as with a bad key.
        raise SystemExit(str(error)) from None
    if failed:
        raise SystemExit(f"{failed} of {done + failed} documents failed. Run it again to retry.")
    if not done:
        raise SystemExit(f"{args.folder} has no documents.")


if __name__ == "__main__":
    main()
