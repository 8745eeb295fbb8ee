"""Answer a question from a folder of .md and .txt files, with `recall` in a function step.

    pip install ".[local,qdrant]"
    ollama pull all-minilm
    python cookbook/ask_documents.py docs "How do I close a vector store?"

The embedded model can't embed, so embeddings come from Ollama, or from the server that you name
with --server. That model answers simple questions; a stronger one keeps closer to the passages.
The folder is read anew each time. To keep what was read, give QdrantStore a folder as its path.
"""

import asyncio
import textwrap
from argparse import Namespace
from dataclasses import dataclass, field, replace
from pathlib import Path

from model_flags import chosen_model, command_line

from thena import (
    Agent,
    Message,
    Ollama,
    Provider,
    RunContext,
    ThenaError,
    Workflow,
    load_prompt,
    run,
    seq,
)
from thena.memory import Hit, QdrantStore, VectorMemory

# In characters. Even at a token each, a passage fits in the 256 that a small embedder reads.
PASSAGE_LENGTH = 250


@dataclass
class Sources:
    hits: list[Hit] = field(default_factory=list)


async def remember_folder(memory: VectorMemory, folder: Path) -> None:
    """Remember each document as passages that know their file."""
    files = [file for file in sorted(folder.rglob("*")) if file.suffix.lower() in (".md", ".txt")]
    if not files:
        raise SystemExit(f"There is no .md or .txt file in {folder}.")
    for file in files:
        passages = passages_of(file)
        payload = {"file": file.relative_to(folder).as_posix()}
        await memory.remember_many(passages, payloads=[payload] * len(passages))


def passages_of(file: Path) -> list[str]:
    try:
        text = file.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise SystemExit(f"{file} can't be read as UTF-8 text: {error}") from None
    paragraphs = text.split("\n\n")
    return [part for paragraph in paragraphs for part in textwrap.wrap(paragraph, PASSAGE_LENGTH)]


def answerer(model: Provider, memory: VectorMemory) -> Workflow[Sources]:
    async def add_passages(ctx: RunContext[Sources]) -> None:
        ctx.state.hits = await memory.recall(ctx.history[-1].content, limit=4)
        passages = [f"[{hit.payload['file']}] {hit.text}" for hit in ctx.state.hits]
        # A document can hold anything, so it stays out of the system message.
        ctx.history.insert(-1, Message("user", "\n\n".join(["Passages:", *passages])))

    agent = Agent("answerer", model, load_prompt("prompts/ask_documents.md"))
    return Workflow("ask_documents", seq(add_passages, agent), state=Sources)


async def ask(folder: Path, question: str, model: Provider, embedder: Provider) -> None:
    async with VectorMemory(QdrantStore(path=":memory:"), embedder) as memory:
        await remember_folder(memory, folder)
        result = await run(answerer(model, memory), question)
    if result.status != "done":
        raise SystemExit(f"No answer: the run ended as {result.status!r}.")
    print(result.text)
    print("Read:", ", ".join(dict.fromkeys(hit.payload["file"] for hit in result.state.hits)))


def chosen_embedder(args: Namespace) -> Provider:
    if args.server == "local":
        return Ollama(args.embedding_model)
    return replace(chosen_model(args), model=args.embedding_model)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("question")
    parser.add_argument("--embedding-model", default="all-minilm", help="default: %(default)s")
    args = parser.parse_args()
    try:
        asyncio.run(ask(args.folder, args.question, chosen_model(args), chosen_embedder(args)))
    except ThenaError as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
