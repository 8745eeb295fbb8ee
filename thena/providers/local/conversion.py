"""Safetensors to an 8-bit GGUF file, a few rows at a time, so that memory stays small."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Kind
from huggingface_hub.utils.tqdm import tqdm
from numpy.typing import NDArray

from thena.providers.local.layout import Layout, layout_of, unconvertible
from thena.providers.local.vocabulary import add_vocabulary

RECIPE = 1  # Raise it when a conversion's output changes, so that cached files are made again.

_STORED: dict[str, np.dtype[Any]] = {
    "F32": np.dtype("<f4"),
    "F16": np.dtype("<f2"),
    "BF16": np.dtype("<u2"),
}
_ROWS_AT_ONCE = 512
_Q8_BLOCK = 32


@dataclass(frozen=True)
class _Tensor:
    """Where a tensor lies. `head` is the rows of each head, if they must be interleaved."""

    file: Path
    start: int
    stored: str
    shape: tuple[int, ...]
    head: int = 0

    @property
    def kind(self) -> Kind:
        return Kind.Q8_0 if self.shape[1:] and self.shape[1] % _Q8_BLOCK == 0 else Kind.F32

    @property
    def row_bytes(self) -> int:
        return prod(self.shape[1:]) * _STORED[self.stored].itemsize

    def pieces(self) -> Iterator[NDArray[Any]]:
        """Its rows in order, as 32-bit floats."""
        step = self.head or _ROWS_AT_ONCE
        with self.file.open("rb") as file:
            file.seek(self.start)
            for first in range(0, self.shape[0], step):
                shape = min(step, self.shape[0] - first), *self.shape[1:]
                data = file.read(shape[0] * self.row_bytes)
                if len(data) < shape[0] * self.row_bytes:
                    raise ValueError(f"{self.file} is cut short")
                rows = np.frombuffer(data, _STORED[self.stored])
                if self.stored == "BF16":  # The upper half of a 32-bit float.
                    rows = (rows.astype(np.uint32) << 16).view(np.float32)
                if self.head:
                    rows = rows.reshape(2, self.head // 2, -1).swapaxes(0, 1)
                yield rows.astype(np.float32).reshape(shape)


def convert(folder: Path, shards: Sequence[Path], target: Path) -> None:
    """Write the model in `folder` to `target`, through to the disk, with a progress bar."""
    layout = layout_of(folder)
    tensors = dict(each for shard in shards for each in _renamed(shard, layout))
    writer = gguf.GGUFWriter(target, layout.architecture)
    for key, number in layout.numbers.items():
        add = writer.add_float32 if isinstance(number, float) else writer.add_uint32
        add(f"{layout.architecture}.{key}", number)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    add_vocabulary(writer, folder, layout.numbers["vocab_size"])
    sizes = [prod(gguf.quant_shape_to_byte_shape(t.shape, t.kind)) for t in tensors.values()]
    for (name, tensor), size in zip(tensors.items(), sizes, strict=True):
        writer.add_tensor_info(name, tensor.shape, np.dtype("f4"), size, tensor.kind)
    if len(factors := _rope_factors(layout)):
        writer.add_tensor_info("rope_freqs.weight", factors.shape, factors.dtype, factors.nbytes)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()

    bar: Any = tqdm
    progress = bar(desc="Converting", total=sum(sizes), unit="B", unit_scale=True)
    with target.open("ab") as file, progress:
        for tensor in tensors.values():
            writer.write_padding(file, file.tell())
            for rows in tensor.pieces():
                progress.update(file.write(gguf.quantize(rows, tensor.kind).tobytes()))
        for last in (factors.tobytes(), b""):
            writer.write_padding(file, file.tell())
            file.write(last)
        file.flush()
        os.fsync(file.fileno())


def _renamed(shard: Path, layout: Layout) -> Iterator[tuple[str, _Tensor]]:
    """The shard's tensors, as llama.cpp names and arranges them."""
    architecture = gguf.MODEL_ARCH[layout.architecture.upper()]
    names = gguf.get_tensor_name_map(architecture, layout.numbers["block_count"])
    for name, tensor in _stored(shard):
        parts = {name.replace("shared_mlp.output_linear", "mlp.down_proj"): tensor}
        if (fused := "shared_mlp.input_linear") in name:
            half = replace(tensor, shape=(tensor.shape[0] // 2, *tensor.shape[1:]))
            second = replace(half, start=half.start + half.shape[0] * half.row_bytes)
            parts = {name.replace(fused, "mlp.gate_proj"): half}
            parts[name.replace(fused, "mlp.up_proj")] = second
        elif (".q_proj." in name or ".k_proj." in name) and "qwen" not in layout.architecture:
            parts = {name: replace(tensor, head=layout.numbers["attention.key_length"])}
        for part, rows in parts.items():
            if not (known := names.get_name(part, try_suffixes=(".weight", ".bias"))):
                raise unconvertible(f"its architecture has an unknown tensor, {name!r}")
            yield known, rows


def _stored(shard: Path) -> Iterator[tuple[str, _Tensor]]:
    with shard.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if not 0 < length < shard.stat().st_size:
            raise ValueError(f"{shard} is not a safetensors file")
        header = json.loads(file.read(length))
    for name, entry in header.items():
        if name == "__metadata__" or name.endswith(".inv_freq"):
            continue
        if entry["dtype"] not in _STORED:
            raise unconvertible(f"its weights are stored as {entry['dtype']}")
        start = 8 + length + entry["data_offsets"][0]
        yield name, _Tensor(shard, start, entry["dtype"], tuple(entry["shape"]))


def _rope_factors(layout: Layout) -> NDArray[np.float32]:
    """By how much Llama 3 slows each rotation: long waves wholly, and short ones not at all."""
    if not (rope := layout.rope):
        return np.empty(0, np.float32)
    head = layout.numbers["rope.dimension_count"]
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    waves = 2 * np.pi * layout.numbers["rope.freq_base"] ** (np.arange(0, head, 2) / head)
    kept = np.clip((rope["original_max_position_embeddings"] / waves - low) / (high - low), 0, 1)
    return np.asarray(1 / ((1 - kept) / rope["factor"] + kept), np.float32)
