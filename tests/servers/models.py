"""Ollama and llama-server, with a small chat model and an embedding model."""

import hashlib
import http.client
import json
import os
import shutil
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from tests.servers.installs import SetupError, cached, conda, execute
from tests.servers.processes import HOST, answers, free_port, running

HERE = Path(__file__).parent
CHAT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
WEIGHTS = "smol360-q8.gguf"

# More threads than idle cores make generation many times slower.
ONE_THREAD = {"num_thread": 1}


def install_ollama():
    return conda("ollama", "ollama=0.24.0=cpu*")


def install_llama_cpp():
    return conda("llama.cpp", "llama.cpp=9222=cpu*")


def install_models():
    """A folder with Ollama's store, and the chat model as a GGUF file."""
    recipe = (CHAT_MODEL, EMBEDDING_MODEL, (HERE / "Modelfile").read_text())
    return cached("models", recipe, _convert_models)


@contextmanager
def ollama():
    """Ollama's URL. It serves `smol360`, `bare` (no tool support) and `minilm` (embeddings)."""
    with _ollama_on(install_models() / "store") as port:
        yield f"http://{HOST}:{port}"


@contextmanager
def llama_server():
    """llama-server's URL. It serves the chat model, with a template that has tools."""
    port = free_port()
    command = [
        *(install_llama_cpp() / "llama-server", "--offline", "--no-ui"),
        *("--host", HOST, "--port", str(port)),
        *("--model", install_models() / WEIGHTS, "--chat-template-file", HERE / "tools.jinja"),
        *("--threads", "1", "--parallel", "1", "--ctx-size", "1024"),
    ]
    with running(command, lambda: answers(port, "/health")):
        yield f"http://{HOST}:{port}"


@contextmanager
def _ollama_on(store):
    port = free_port()
    with tempfile.TemporaryDirectory() as home:
        settings = {
            "HOME": home,  # It writes a key there.
            "OLLAMA_HOST": f"{HOST}:{port}",
            "OLLAMA_MODELS": str(store),
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_NOPRUNE": "1",  # Another test run may be serving the same store.
        }
        command = [install_ollama() / "ollama", "serve"]
        with running(command, lambda: answers(port, "/api/version"), env=os.environ | settings):
            yield port


def _convert_models(folder):
    from thena.providers.local.weights import gguf_file

    folder.mkdir()
    with _ollama_on(folder / "store") as port:
        _create(port, "minilm", _download(EMBEDDING_MODEL))

        weights = shutil.copy(gguf_file(CHAT_MODEL), folder / WEIGHTS)
        _create(port, "bare", {WEIGHTS: weights})
        shutil.copy(HERE / "Modelfile", folder)
        client = os.environ | {"OLLAMA_HOST": f"{HOST}:{port}"}
        execute(install_ollama() / "ollama", "create", "smol360", cwd=folder, env=client)


def _download(model):
    """The files that Ollama needs of a model on the Hugging Face hub, by name."""
    from huggingface_hub import snapshot_download

    names = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    names += ["special_tokens_map.json", "modules.json", "1_Pooling/config.json"]
    folder = Path(snapshot_download(model, allow_patterns=names))
    return {name: folder / name for name in names if (folder / name).exists()}


def _create(port, model, files):
    """Add a model. The `ollama` command refuses MiniLM."""
    digests = {}
    for name, path in files.items():
        with path.open("rb") as file:
            digests[name] = "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()
            file.seek(0)
            _request(port, "POST", f"/api/blobs/{digests[name]}", file)
    recipe = {"model": model, "files": digests, "parameters": ONE_THREAD, "stream": False}
    _request(port, "POST", "/api/create", json.dumps(recipe))


def _request(port, method, path, body):
    with closing(http.client.HTTPConnection(HOST, port, blocksize=2**20)) as connection:
        connection.request(method, path, body)
        response = connection.getresponse()
        answer = response.read().decode()
    if response.status >= 300:
        raise SetupError(f"Ollama refused {path}: {answer}")
