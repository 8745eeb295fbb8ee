"""`thena chat`: talk to a step or an app in a browser."""

import asyncio
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

from thena import Report
from thena.app.app import App, equipped, launch_of
from thena.checkpoints import SqliteCheckpoints
from thena.cli.target import load
from thena.graph.steps import as_workflow
from thena.viewer.loopback import listen, serving, url_of

_STORE, _REPORTS = "chat.db", "report"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("target", metavar="MODULE:NAME", help="a step or an App, as in app:desk")
    parser.add_argument(
        "--port", type=int, default=4102, help="0 takes any free port (default: %(default)s)"
    )


def run(args: Namespace) -> int:
    """Serve until interrupted."""
    app, report = _completed(load(args.target), args.target)
    with suppress(KeyboardInterrupt):
        asyncio.run(_serve(app, args.target, Path(report.dir).absolute(), args.port))
    return 0


def _completed(target: Any, name: str) -> tuple[App[Any], Report]:
    """The target as an app, given a store and a report folder where it has none."""
    store, report = SqliteCheckpoints(Path(_STORE).absolute()), Report(Path(_REPORTS).absolute())
    if not isinstance(target, App):
        return App(as_workflow(name, target), checkpoints=store, report=report), report
    report = launch_of(target).report or report
    own = target.checkpoints
    return equipped(target, store if own is None else own, report), report


async def _serve(app: App[Any], name: str, reports: Path, port: int) -> None:
    from thena.chat.server import Chat  # The other commands don't need it.

    with listen(port, option="--port ") as listener:
        reports.mkdir(parents=True, exist_ok=True)
        async with app, serving(listener, Chat(app, name=name, reports=reports).routes()):
            print(f"Chat with {name} at {url_of(listener)} until you press Ctrl+C.", flush=True)
            await asyncio.Event().wait()
