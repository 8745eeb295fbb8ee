"""The flags by which every cookbook script chooses its model.

python cookbook/quickstart.py                                     # Granite, on this machine
python cookbook/quickstart.py --server ollama --model qwen2.5:7b
python cookbook/quickstart.py --server openai --model NAME --url http://127.0.0.1:8080/v1

With `--server openai`, the key is OPENAI_API_KEY, if that is set.
"""

import os
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from typing import Any

from thena import Local, Ollama, OpenAIChat, Provider

EMBEDDED_MODEL = "ibm-granite/granite-4.0-350m"


def command_line(description: str | None) -> ArgumentParser:
    """A parser with the model flags, to which a script adds its own arguments."""
    parser = ArgumentParser(description=description, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument(
        "--server",
        choices=["local", "ollama", "openai"],
        default="local",
        help="where the model runs: on this machine (default), Ollama, or any OpenAI-style API",
    )
    parser.add_argument("--model", help=f"the model's name (for local: {EMBEDDED_MODEL})")
    parser.add_argument("--url", help="the server's address, if it is not the usual one")
    parser.add_argument(
        "--tool-mode",
        choices=["native", "prompt", "constrained"],
        help="how the model is told of its tools (default: the provider's)",
    )
    return parser


def chosen_model(args: Namespace) -> Provider:
    """The provider that the flags name. Flags that don't fit together end the script."""
    options: dict[str, Any] = {"tool_mode": args.tool_mode} if args.tool_mode else {}
    if args.server == "local":
        if args.url:
            raise SystemExit("--url needs --server ollama or --server openai.")
        return Local(args.model or EMBEDDED_MODEL, **options)
    if not args.model:
        raise SystemExit(f"--server {args.server} needs --model, with one of that server's models.")
    if args.url:
        options["host" if args.server == "ollama" else "base_url"] = args.url
    if args.server == "ollama":
        return Ollama(args.model, **options)
    return OpenAIChat(args.model, api_key=os.environ.get("OPENAI_API_KEY"), **options)
