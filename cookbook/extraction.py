"""Typed extraction over many documents: one line of JSON for each invoice.

    python cookbook/extraction.py                  # three samples
    python cookbook/extraction.py invoices/*.txt

`app.map` gives each document a run of its own, so one that fails does not stop the others. An
answer that does not fit the type goes back to the model to be corrected. A type checks the shape
of an answer, and not its truth.

The embedded model gets the three samples right. Use a stronger one for real invoices.
"""

import asyncio
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec
from model_flags import chosen_model, command_line

from thena import Agent, App, Provider, load_prompt

SAMPLES = {
    "paper": "Invoice from Harbour Paper Ltd. 40 reams of A4. Total due: 182.50 GBP.",
    "coffee": "Bean There Roasters thanks you for your order! Please pay $64.00 by 3 May.",
    "repair": "Fahrrad Weber GmbH repaired two bicycles. Parts 30, labour 90, in all 120 EUR.",
}


@dataclass
class Invoice:
    seller: str
    total: float
    currency: Literal["EUR", "GBP", "USD", "other"]


async def extract(model: Provider, documents: dict[str, str]) -> int:
    """Print each document's invoice, or why it has none. Return how many failed."""
    clerk = Agent("clerk", model, load_prompt("prompts/extraction.md"), output=Invoice)
    async with App(clerk) as app:
        results = await app.map(documents.values(), concurrency=8)
    failures = 0
    for name, result in zip(documents, results, strict=True):
        if isinstance(result, Exception) or result.status != "done":
            reason = result if isinstance(result, Exception) else result.status
            print(f"{name}: {reason}", file=sys.stderr)
            failures += 1
        else:
            print(msgspec.json.encode({"document": name, "invoice": result.output}).decode())
    return failures


def text_of(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise SystemExit(f"{file} can't be read as UTF-8 text: {error}") from None


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="text files, one invoice in each")
    args = parser.parse_args()

    documents = {str(file): text_of(file) for file in args.files} or SAMPLES
    if failures := asyncio.run(extract(chosen_model(args), documents)):
        raise SystemExit(f"{failures} of {len(documents)} documents failed.")


if __name__ == "__main__":
    main()
