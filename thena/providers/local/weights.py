"""From a model's name to a GGUF file: found, downloaded, or converted once and cached.

As a child process it prints the file or the error, and ends early if its stdin closes.
"""

import json
import os
import sys
import time
from _thread import interrupt_main
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from threading import Thread

from filelock import FileLock
from huggingface_hub import cached_assets_path, hf_hub_download, snapshot_download

from thena.providers.local.conversion import RECIPE, convert
from thena.providers.local.layout import layout_of
from thena.providers.local.server import check_memory

_WHAT_TO_NAME = (
    "Name a GGUF file, or a folder or a model on the Hugging Face Hub that holds a chat model as "
    "safetensors. A model's first use needs the network"
)


def gguf_file(model: str) -> Path:
    """The file for any name that `Local` takes."""
    path = Path(model).expanduser()
    is_gguf = path.suffix.lower() == ".gguf"
    if not path.exists():
        if path.is_absolute() or model.startswith((".", "~")) or (is_gguf and len(path.parts) < 3):
            raise FileNotFoundError("there is no such file or folder")
        download = _download_gguf if is_gguf else _download_folder
        try:
            path = download(model, offline=True)
        except FileNotFoundError:
            path = download(model, offline=False)
    if path.is_dir():
        return _converted(path.resolve())
    check_memory(path.stat().st_size)
    return path.absolute()


def _download_gguf(name: str, *, offline: bool) -> Path:
    owner, repository, file = name.split("/", 2)
    return Path(hf_hub_download(f"{owner}/{repository}", file, local_files_only=offline))


def _download_folder(name: str, *, offline: bool) -> Path:
    """The model's folder in the Hub's cache. The weights come last, so they mark it as whole."""
    settings = snapshot_download(
        name,
        allow_patterns=["*.json", "*.jinja"],
        ignore_patterns=["*/*"],
        local_files_only=offline,
    )
    folder = Path(settings)
    for shard in _shards(folder):
        hf_hub_download(name, shard.name, revision=folder.name, local_files_only=offline)
    return folder


def _shards(folder: Path) -> list[Path]:
    """The files of the weights, if the settings beside them are of a model that can run here."""
    check_memory(layout_of(folder).least_bytes)
    names = ["model.safetensors"]
    if (index := folder / "model.safetensors.index.json").exists():
        names = json.loads(index.read_bytes())["weight_map"].values()
    return [folder / name for name in sorted(set(names))]


def _converted(folder: Path) -> Path:
    """A file gets its name only once it is whole, and a change to the folder changes the name."""
    shards = _shards(folder)
    sources = sorted([*shards, *folder.glob("*.json"), *folder.glob("*.jinja")])
    stamps = [(each.name, each.stat().st_size, each.stat().st_mtime_ns) for each in sources]
    cache = cached_assets_path("thena", "gguf", _digest(folder))
    file, partial = cache / f"{_digest((RECIPE, stamps))}.gguf", cache / "partial"
    if file.exists():
        return file
    with FileLock(cache / "lock"):
        if not file.exists():
            for outdated in cache.glob("*.gguf"):
                outdated.unlink()
            try:
                convert(folder, shards, partial)
                partial.replace(file)
            finally:
                partial.unlink(missing_ok=True)
    return file


def _digest(value: object) -> str:
    return sha256(ascii(value).encode()).hexdigest()[:16]


def _end_with_the_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    interrupt_main()  # So that half-written files are removed.
    time.sleep(2)
    os._exit(1)


def _outcome(model: str) -> dict[str, str]:
    try:
        return {"file": str(gguf_file(model))}
    except (NotImplementedError, MemoryError) as error:
        return {"error": str(error) or "out of memory"}
    except Exception as error:
        words = " ".join(str(error).split())[:300].rstrip(".")
        cause = words if isinstance(error, OSError | ValueError) else repr(error)[:300]
        return {"error": f"{cause}. {_WHAT_TO_NAME}"}


if __name__ == "__main__":
    with suppress(KeyboardInterrupt, BrokenPipeError):
        Thread(target=_end_with_the_parent, daemon=True).start()
        print(json.dumps(_outcome(sys.argv[1])), flush=True)
        os._exit(0)
