"""A model's `tokenizer.json` and chat template, as GGUF keys."""

import json
from pathlib import Path
from typing import Any

from gguf import GGUFWriter, SpecialVocab, TokenType

from thena.providers.local.layout import unconvertible

_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}%s"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# llama.cpp knows each way to split a text by a name. The key is the steps, then `ignore_merges`.
_SPLITTERS = {
    ("ByteLevel", False): "gpt-2",
    ("Digits", "ByteLevel", False): "smollm",
    (_WORDS % "", "ByteLevel", False): "qwen2",
    (_WORDS % "{1,3}", "ByteLevel", False): "dbrx",
    (_WORDS % "{1,3}", "ByteLevel", True): "llama-bpe",
}


def add_vocabulary(writer: GGUFWriter, folder: Path, size: int) -> None:
    """Write `size` tokens, since a model may have more rows than its tokenizer uses."""
    _add_tokens(writer, json.loads((folder / "tokenizer.json").read_bytes()), size)
    special = SpecialVocab(folder, n_vocab=size)
    if not special.chat_template:
        raise ValueError("it has no chat template")
    special.add_special_token = {"bos": False, "eos": False}  # The template writes its own.
    if (generation := folder / "generation_config.json").exists():
        ends = json.loads(generation.read_bytes()).get("eos_token_id")
        ids = special.special_token_ids
        others = [end for end in (ends if isinstance(ends, list) else [ends]) if end is not None]
        ids |= zip(("eot", "eom"), (end for end in others if end != ids.get("eos")), strict=False)
    special.add_to_gguf(writer, quiet=True)


def _add_tokens(writer: GGUFWriter, tokenizer: dict[str, Any], size: int) -> None:
    model = tokenizer["model"]
    if model.get("type") != "BPE":
        raise unconvertible("its tokenizer is of an unknown kind")
    tokens, kinds = [f"[PAD{id}]" for id in range(size)], [TokenType.UNUSED] * size
    for text, id in model["vocab"].items():
        tokens[id], kinds[id] = text, TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        if (id := added["id"]) < size:
            tokens[id] = added["content"]
            kinds[id] = TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED
    pairs = [pair.split(" ") if isinstance(pair, str) else pair for pair in model["merges"]]
    if model.get("byte_fallback"):  # SentencePiece, where the pair with the best score merges.
        ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(pairs)))}
        writer.add_tokenizer_model("llama")
        writer.add_token_scores([-float(ranks.get(text, len(pairs))) for text in tokens])
        for byte in range(256):
            kinds[model["vocab"][f"<0x{byte:02X}>"]] = TokenType.BYTE
        writer.add_add_space_prefix("Prepend" in str(tokenizer.get("normalizer")))
    else:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(_splitter(tokenizer))
        writer.add_token_merges([" ".join(pair) for pair in pairs])
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)


def _splitter(tokenizer: dict[str, Any]) -> str:
    first = tokenizer.get("pre_tokenizer") or {}
    steps = first.get("pretokenizers", [first])
    names = (step.get("pattern", {}).get("Regex") or step.get("type") for step in steps)
    key = (*names, bool(tokenizer["model"].get("ignore_merges")))
    if key not in _SPLITTERS:
        raise unconvertible("its tokenizer splits text in an unknown way")
    return _SPLITTERS[key]
