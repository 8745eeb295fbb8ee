"""The `thena` command."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from importlib.metadata import version
from io import TextIOWrapper

from thena.cli import chat, compare, diff, scaffold, serve_mcp, view
from thena.errors import ThenaError

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command. The status is 0, or 1 after a failure; wrong usage exits with 2."""
    args = _parser().parse_args(arguments)
    if isinstance(sys.stdout, TextIOWrapper):  # A CI log's encoding may not hold a name or a reply.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return int(args.run(args))
    except (ThenaError, OSError) as error:
        print(f"thena {args.command}: {error}", file=sys.stderr)
        return 1


def _parser() -> ArgumentParser:
    parser = ArgumentParser(prog="thena", description="Start a project, try it, and read reports.")
    parser.add_argument("--version", action="version", version=f"thena {version('thena')}")
    commands = parser.add_subparsers(dest="command", required=True, title="commands")

    def command(name: str, run: Callable[[Namespace], int], about: str) -> ArgumentParser:
        subparser = commands.add_parser(name, help=about, description=about)
        subparser.set_defaults(run=run)
        return subparser

    create = command("create", scaffold.create_project, "write a working project in a new folder")
    create.add_argument("name", metavar="NAME", type=scaffold.project_name, help="as in my-app")

    generate = command("generate", scaffold.generate_agent, "add to the project that you are in")
    generate.add_argument("kind", choices=["agent"], help="an agent's module and its prompt")
    generate.add_argument("name", metavar="NAME", type=scaffold.agent_name, help="as in reviewer")

    chat.add_arguments(command("chat", chat.run, "talk to a step or an app in a browser"))
    view.add_arguments(command("view", view.run, "read saved reports in a browser"))
    compare.add_arguments(command("compare", compare.run, "say whether an evaluation got worse"))
    diff.add_arguments(command("diff", diff.run, "show where two recorded runs part"))
    serve_mcp.add_arguments(command("serve-mcp", serve_mcp.run, "serve tools to MCP clients"))
    return parser
