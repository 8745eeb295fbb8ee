"""The `thena` command."""

import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from importlib.metadata import version

from thena.cli import scaffold, view
from thena.errors import ThenaError

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command. The status is 0, or 1 after a failure; wrong usage exits with 2."""
    args = _parser().parse_args(arguments)
    try:
        return int(args.run(args))
    except (ThenaError, OSError) as error:
        print(f"thena {args.command}: {error}", file=sys.stderr)
        return 1


def _parser() -> ArgumentParser:
    parser = ArgumentParser(prog="thena", description="Start a project, and read its reports.")
    parser.add_argument("--version", action="version", version=f"thena {version('thena')}")
    commands = parser.add_subparsers(dest="command", required=True, title="commands")

    about = "write a working project in a new folder"
    create = commands.add_parser("create", help=about, description=about)
    create.add_argument("name", metavar="NAME", type=scaffold.project_name, help="as in my-app")
    create.set_defaults(run=scaffold.create_project)

    about = "add to the project that you are in"
    generate = commands.add_parser("generate", help=about, description=about)
    generate.add_argument("kind", choices=["agent"], help="an agent's module and its prompt")
    generate.add_argument("name", metavar="NAME", type=scaffold.agent_name, help="as in reviewer")
    generate.set_defaults(run=scaffold.generate_agent)

    about = "read saved reports in a browser"
    viewer = commands.add_parser("view", help=about, description=about)
    view.add_arguments(viewer)
    viewer.set_defaults(run=view.run)
    return parser
