"""A model of random weights, so small that it converts and loads at once."""

import json

import numpy as np

WIDTH = 64
CHAT = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant: "
CONFIG = {
    "model_type": "llama",
    "hidden_size": WIDTH,
    "intermediate_size": WIDTH,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "max_position_embeddings": 16384,
    "rms_norm_eps": 1e-5,
    "vocab_size": 288,
    "eos_token_id": 257,
}


def tiny_model(folder, **config):
    """Write it to `folder`. A token is a byte, and it never ends a reply by itself."""
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    tokens = [*map(chr, [*plain, *range(256, 324)]), "zq"]
    tokenizer = {
        "model": {
            "type": "BPE",
            "vocab": {token: id for id, token in enumerate(tokens)},
            "merges": [["z", "q"]],
        },
        "pre_tokenizer": {"type": "ByteLevel"},
        "added_tokens": [{"id": 257, "content": "<|end|>", "special": True}],
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIG | config))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": CHAT}))

    random = np.random.default_rng(0).standard_normal
    matrices = [f"self_attn.{x}" for x in "qkvo"] + [f"mlp.{x}" for x in ("gate", "up", "down")]
    norms = ["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"]
    tensors = {f"layers.0.{name}_proj": random((WIDTH, WIDTH)) for name in matrices}
    tensors |= {name: np.ones(WIDTH) for name in norms}
    tensors["embed_tokens"] = random((CONFIG["vocab_size"], WIDTH))
    tensors["embed_tokens"][94:] = 0  # So that it writes only printable ASCII.
    header, data = {}, b""
    for name, tensor in tensors.items():
        start, data = len(data), data + tensor.astype("<f4").tobytes()
        entry = {"dtype": "F32", "shape": tensor.shape, "data_offsets": [start, len(data)]}
        header[f"model.{name}.weight"] = entry
    head = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(len(head).to_bytes(8, "little") + head + data)
    return folder
